"""snnTorch models in the styles that people write, and their comparison with a circuit."""

import numpy as np
import snntorch as snn
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_flatten

import sffl_snn


class Model(nn.Module):
    """`forward(model, inputs)` with these parts, whose weights are strong enough to fire.

    They lie on 8-bit levels, so that little but a fault can make the circuit differ.
    """

    def __init__(self, forward, gain=3, **parts):
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            self.add_module(name, part)
        with torch.no_grad():
            for part in self.modules():
                if isinstance(part, nn.Linear | nn.Conv1d | nn.Conv2d | nn.ConvTranspose2d):
                    level = part.weight.abs().max() / 127
                    part.weight.copy_((part.weight / level).round() * level * gain)
                    if part.bias is not None:
                        part.bias.abs_()

    def forward(self, inputs):
        return self.function(self, inputs)


def leaky(beta=0.9, reset="subtract", **options):
    return snn.Leaky(beta, reset_mechanism=reset, init_hidden=True, **options)


def converted(model, examples, **options):
    return sffl_snn.load(sffl_snn.convert(model, examples, show=lambda _: None, **options))


@torch.no_grad()
def own_outputs(model, inputs, steps=None, time_axis=None):
    """From rest. With `steps` or `time_axis`, the model takes one step at a time."""
    sffl_snn.reset(model.eval())
    if steps is None and time_axis is None:
        return model(inputs)
    outputs = [*map(model, [inputs] * steps if steps else inputs.unbind(time_axis))]
    if isinstance(outputs[0], tuple):
        return tuple(torch.stack(each, time_axis or 0) for each in zip(*outputs, strict=True))
    return torch.stack(outputs, time_axis or 0)


def assert_close(found, expected, share=0.1):
    """The same nesting and shapes, and at most this share of the error of the best constant."""
    (found, nesting), (expected, wanted) = tree_flatten(found), tree_flatten(expected)
    assert nesting == wanted
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert (ours - theirs).abs().mean() < share * (theirs - theirs.median()).abs().mean()


def spikes(*shape):
    return torch.bernoulli(torch.full(shape, 0.3))


def random_class(seed):
    """A model with its own loop, and examples for it with time first."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def neuron(shape):
        def constant(low, high):
            own = pick((), shape, (shape[0],) + (1,) * (len(shape) - 1))
            return torch.empty(own).uniform_(low, high)

        kind = pick("Leaky", "Synaptic", "RLeaky", "RSynaptic", "Lapicque")
        options = {"threshold": constant(0.7, 1.3), "init_hidden": True}
        options["reset_mechanism"] = pick("subtract", "subtract", "zero")
        options["beta"] = 0.7 if kind == "Lapicque" else constant(0.5, 0.95)
        if kind == "Lapicque":
            options["R"] = 3.0
        elif kind != "RSynaptic":
            options["reset_delay"] = pick(True, False)
        if "Synaptic" in kind:
            options["alpha"] = constant(0.2, 0.6)
        if kind[0] == "R":
            options |= pick(
                {"all_to_all": False, "V": -0.4},
                {"linear_features": shape[0]} if len(shape) == 1 else {"all_to_all": False},
                {"conv2d_channels": shape[0], "kernel_size": 3}
                if len(shape) == 3
                else {"all_to_all": False, "V": 0.2},
            )
        return getattr(snn, kind)(**options)

    shape = pick((24,), (2, 12), (2, 9, 8))
    parts, stages, signal = {}, [], torch.zeros(1, *shape)
    for index in range(pick(1, 2)):
        inputs, kernel = signal.shape[1], pick(1, 3)
        if signal.ndim == 2:
            synapses, norm, pools = nn.Linear(inputs, 24), nn.BatchNorm1d(24), [None]
        elif signal.ndim == 3:
            synapses, norm = nn.Conv1d(inputs, 6, kernel, padding=kernel // 2), nn.BatchNorm1d(6)
            pools = [None, F.max_pool1d, F.avg_pool1d]
        else:
            synapses, norm = nn.Conv2d(inputs, 6, kernel, padding=kernel // 2), nn.BatchNorm2d(6)
            pools = [None, F.max_pool2d, F.avg_pool2d]
        norm.running_var.uniform_(0.7, 1.5), norm.running_mean.normal_(0, 0.1)
        parts[f"synapses{index}"] = nn.Sequential(synapses, *pick([], [norm]))
        current = synapses(signal)
        parts[f"neurons{index}"], pool = neuron(current.shape[1:]), pick(*pools)
        stages.append((pool, current.shape == signal.shape and pick(False, True)))
        signal = pool(current, 2) if pool else current
    parts["head"], ending = nn.Linear(signal[0].numel(), 10), pick("sum", "mean", "max", "each")
    parts["last"] = leaky(0.8, "none", output=True) if ending in ("mean", "max") else leaky()

    def forward(model, inputs):
        sffl_snn.reset(model)
        outputs = []
        for signal in inputs:
            for index, (pool, skips) in enumerate(stages):
                current = getattr(model, f"synapses{index}")(signal)
                signal = getattr(model, f"neurons{index}")(current + signal if skips else current)
                signal = pool(signal, 2) if pool else signal
            output = model.last(model.head(signal.view(len(signal), -1)))
            outputs.append(output[1] if isinstance(output, tuple) else output)
        outputs = torch.stack(outputs)
        return {"sum": outputs.sum(0), "mean": outputs.mean(0), "max": outputs.amax(0)}.get(
            ending, outputs
        )

    examples = torch.rand(12, 24, *shape) * torch.rand(1, 24, *shape)
    return Model(forward, 2, **parts).eval(), pick(examples, torch.bernoulli(examples))
