"""Models as their authors write them. Each circuit is compared with the model's own outputs."""

import pytest
import snntorch as snn
import torch
import torch.nn.functional as F
from snntorch import spikegen, utils
from torch import nn
from torch.nn.utils import parametrizations, prune

import sffl_snn
from models import Model, assert_close, converted, leaky, own_outputs, spikes
from sffl_snn import UserError


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [  # at a current of 0.9 and a beta of 0.75, the potentials are 0.9, 1.575 and then:
        (snn.Leaky, {"reset_mechanism": "zero"}, "01010101"),  # 0.9
        (snn.RLeaky, {"reset_mechanism": "zero", "V": 0.0, "all_to_all": False}, "01001001"),  # 0
        (snn.Leaky, {}, "01101011"),  # 1.081, 0.711, 1.433, 0.975
        (snn.Leaky, {"reset_delay": False}, "01111011"),  # 1.331, 1.148, 1.011, 0.908
        (snn.Leaky, {"reset_mechanism": "none"}, "01111111"),
    ],
)
def test_each_reset_worked_by_hand(kind, options, expected):
    model = nn.Sequential(nn.Linear(2, 1, bias=False), kind(0.75, init_hidden=True, **options))
    nn.init.constant_(model[0].weight, 0.45)
    net = converted(model, torch.tensor([[0.0, 1], [1, 1]]), steps=8)
    assert net(torch.ones(1, 2)).ravel().tolist() == [*map(int, expected)]


@pytest.mark.parametrize("reset", ["subtract", "zero", "none"])
@pytest.mark.parametrize("delay", [True, False])
@pytest.mark.parametrize("kind", [snn.Leaky, snn.Synaptic, snn.RLeaky, snn.RSynaptic])
def test_each_neuron_returns_its_spikes_potential_and_current(kind, delay, reset):
    options = {"beta": torch.rand(12) / 2 + 0.4, "reset_mechanism": reset, "reset_delay": delay}
    options["reset_delay"] |= kind is snn.RSynaptic  # which fails in snnTorch without
    options |= {"alpha": torch.rand(12) / 2} if "Synaptic" in kind.__name__ else {}
    options |= {"linear_features": 12} if kind.__name__[0] == "R" else {}

    def forward(model, inputs):
        state, steps = model.neuron.reset_mem(), []
        for step in inputs:
            state = state if isinstance(state, tuple) else (state,)
            steps.append(shown := model.neuron(model.fc(step), *state))
            state = shown if kind.__name__[0] == "R" else shown[1:]
        return tuple(map(torch.stack, zip(*steps, strict=True)))

    model = Model(forward, fc=nn.Linear(20, 12), neuron=kind(**options))
    inputs = spikes(10, 16, 20)
    assert_close(converted(model, inputs, time_axis=0)(inputs), own_outputs(model, inputs))


def tutorial(model, x):
    """snnTorch's own, with the batch's size written in."""
    mem1, mem2, spk_rec, mem_rec = model.lif1.init_leaky(), model.lif2.init_leaky(), [], []
    for _ in range(7):
        spk1, mem1 = model.lif1(F.max_pool2d(model.conv(x), 2), mem1)
        spk2, mem2 = model.lif2(model.fc(spk1.view(20, -1)), mem2)
        spk_rec.append(spk2)
        mem_rec.append(mem2)
    return torch.stack(spk_rec, dim=0), torch.stack(mem_rec, dim=0)


def residual(model, x):
    utils.reset(model)
    total = torch.zeros(len(x), 5)
    for _ in range(6):
        first = model.a(model.conv(x.view(-1, 1, 6, 6)))
        second = model.b(model.inner(first) + first)
        both = torch.cat([F.max_pool2d(first, 2), F.avg_pool2d(second, 2)], 1)
        total += model.fc(both.flatten(1))
    return {"logits": F.log_softmax(total / 6, dim=1), "last": [second, None][:1]}


def channels_last(model, x):
    x = ((x - 0.25) * 2).permute(0, 1, 4, 2, 3)
    currents = model.conv(x.flatten(0, 1)).unflatten(0, x.shape[:2])
    mem, out = torch.zeros_like(currents[:, 0]), torch.zeros(*x.shape[:2], 4)
    for step in range(x.shape[1]):
        spk, mem = model.lif(currents[:, step], mem.detach())
        out[:, step] = F.dropout(spk, 0.5, model.training).mean((2, 3))
    return out


def one_module_for_two_layers(model, x):
    mem1 = mem2 = model.lif.reset_mem()
    back, outputs = torch.zeros(x.shape[1], 9), []
    for step in x:
        hidden, mem1 = model.lif(model.fc1(step) + back @ model.back.weight.T, mem1)
        back, mem2 = model.lif(model.fc2(hidden), mem2)
        outputs.append(back)
    return outputs


def over_time_first(model, x):
    """A causal convolution along time, which is last; and a population code."""
    sffl_snn.reset(model)
    currents = model.conv(F.pad(x, (4, 0)))
    counts = sum(model.lif(currents[..., step]) for step in range(x.shape[-1]))
    return counts.view(len(x), 3, 4).sum(2)


def from_the_potential(model, x):
    sffl_snn.reset(model)
    potentials = []
    for step in x:
        model.out(model.fc2(model.lif(model.fc1(step))))
        potentials.append(model.out.mem)
    potentials = torch.stack(potentials)
    return potentials.max(0)[0], potentials[-1], model.head(potentials), potentials[3:].mean(0)


def uneven_padding(model, x):
    return model.b(model.up(model.a(model.conv(F.pad(x, (2, 0, 0, 1))))))


def styles():
    def conv(*options, **named):
        return nn.Conv2d(*options, **named)

    still, timed = {}, {"time_axis": 0}
    return {
        tutorial: (
            {"conv": conv(1, 4, 3), "lif1": snn.Leaky(0.5), "fc": nn.Linear(36, 5)}
            | {"lif2": snn.Leaky(0.5)},
            (20, 1, 8, 8),
            still,
        ),
        residual: (
            {"conv": conv(1, 4, 3, padding=1), "inner": conv(4, 4, 3, padding="same", groups=2)}
            | {"a": leaky(), "b": leaky(), "fc": nn.Linear(72, 5)},
            (20, 36),
            still,
        ),
        channels_last: (
            {"conv": conv(2, 4, 2, 2, dilation=2), "lif": snn.Leaky(0.8)},
            (7, 7, 7, 7, 2),
            {"time_axis": 1},
        ),
        one_module_for_two_layers: (
            {"fc1": nn.Linear(12, 14), "fc2": nn.Linear(14, 9), "back": nn.Linear(9, 14)}
            | {"lif": snn.Leaky(0.8)},
            (8, 20, 12),
            timed,
        ),
        over_time_first: (
            {"conv": nn.Conv1d(6, 12, 3, dilation=2), "lif": leaky()},
            (20, 6, 15),
            {"time_axis": -1},
        ),
        from_the_potential: (
            {"fc1": nn.Linear(12, 14), "fc2": nn.Linear(14, 6), "head": nn.Linear(6, 2)}
            | {"lif": leaky(), "out": leaky(1.0, "none", threshold=1e9)},
            (9, 20, 12),
            timed,
        ),
        uneven_padding: (
            {"conv": conv(2, 3, (2, 3), (2, 1)), "up": nn.ConvTranspose2d(3, 2, 2, 2)}
            | {"a": leaky(), "b": leaky()},
            (20, 2, 5, 4),
            {"steps": 6},
        ),
    }


@pytest.mark.parametrize("forward", styles())
def test_styles(forward):
    parts, shape, options = styles()[forward]
    model, inputs = Model(forward, **parts), spikes(*shape)
    net = converted(model, spikes(*shape), **options)
    assert_close(net(inputs), own_outputs(model, inputs, options.get("steps")), 0.2)


@pytest.mark.parametrize("reduced", [torch.sum, torch.mean])
def test_sums_and_means_hold_at_other_lengths(reduced):
    def forward(model, inputs):
        sffl_snn.reset(model)
        return reduced(torch.stack([model.layers(step) for step in inputs]), 0) + 3

    model = Model(forward, layers=nn.Sequential(nn.Linear(9, 20), leaky(), nn.Linear(20, 2)))
    net, longer = converted(model, spikes(10, 30, 9), time_axis=0), spikes(47, 30, 9)
    assert_close(net(longer), own_outputs(model, longer), 0.05)


def test_a_model_with_a_fixed_loop_takes_only_that_length():
    model = Model(
        lambda m, x: sum(m.lif(m.fc(x[t])) for t in range(6)), fc=nn.Linear(9, 4), lif=leaky()
    )
    net = converted(model, spikes(6, 30, 9), time_axis=0)
    with pytest.raises(UserError, match=r"\[6 steps, input, 9\]"):
        net(spikes(8, 30, 9))


def dense(inputs=30):
    layers = nn.Sequential(nn.Linear(inputs, 40), leaky(), nn.Linear(40, 5))
    return Model(lambda model, x: model.layers(x), layers=layers)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: prune.l1_unstructured(m.layers[0], "weight", 0.3),
        lambda m: parametrizations.weight_norm(m.layers[2]),
        lambda m: m.register_forward_pre_hook(lambda _, x: (1 - x[0],)),
        lambda m: m.layers[1].register_forward_hook(lambda _, x, y: -y),
        lambda m: setattr(m.layers[1], "reset_mechanism", "zero"),  # which snnTorch ignores
        lambda m: setattr(m.layers[1], "graded_spikes_factor", torch.tensor(2.5)),
        lambda m: m.layers[1].beta.fill_(1.02),
    ],
)
def test_the_model_is_read_as_it_runs(change):
    trained, fresh, inputs = dense(), dense(), spikes(40, 30)
    change(trained), change(fresh), fresh.load_state_dict(trained.state_dict())
    assert_close(converted(fresh, inputs, steps=8)(inputs), own_outputs(trained, inputs, 8))


@pytest.mark.parametrize("options", [{}, {"steps": 1}, {"time_axis": 0}])
def test_a_loop_of_one_step(options):
    def forward(model, x):
        fired, _ = model.lif(model.a(x[0] if "time_axis" in options else x), model.lif.reset_mem())
        return model.b(fired)

    model = Model(forward, a=nn.Linear(8, 32), lif=snn.Leaky(0.9, 0.2), b=nn.Linear(32, 3))
    inputs = spikes(1, 64, 8) if "time_axis" in options else spikes(64, 8)
    assert_close(converted(model, inputs, **options)(inputs), own_outputs(model, inputs))


def test_one_long_recording_into_a_model_that_squeezes():
    def forward(model, x):
        model.lif.reset_mem()
        return torch.stack([model.lif(model.fc(frame.squeeze())) for frame in x])

    model, inputs = Model(forward, fc=nn.Linear(10, 8), lif=leaky()), spikes(40, 1, 10)
    assert_close(converted(model, inputs, time_axis=0)(inputs)[:, 0], own_outputs(model, inputs))


def test_a_neuron_with_an_alpha_that_is_no_synaptic_decay():
    model, inputs = dense(), spikes(40, 30)
    model.layers[1].alpha = 2.0  # the width of a surrogate
    assert_close(converted(model, inputs, steps=8)(inputs), own_outputs(model, inputs, 8))


def test_pooling_after_a_convolution_of_a_single_position():
    layers = nn.Sequential(nn.Conv1d(5, 8, 2, padding=4), nn.MaxPool1d(2), leaky(0.7))
    model, inputs = Model(lambda m, x: m.layers(x), layers=layers), spikes(20, 32, 5, 1)
    found = converted(model, inputs, time_axis=0)(inputs)
    assert_close(found, own_outputs(model, inputs, time_axis=0))


@pytest.mark.parametrize("threshold", [1, 300, 1000, 1e9])
def test_a_readouts_threshold_costs_its_potentials_no_precision(threshold):
    model, inputs = dense(), spikes(20, 32, 30)
    model.layers.append(leaky(0.9, "none", threshold=float(threshold), output=True))
    potentials = Model(lambda m, x: m.inner(x)[1], gain=1, inner=model)
    found = converted(potentials, inputs, time_axis=0)(inputs)
    assert_close(found, own_outputs(potentials, inputs, time_axis=0), 0.04)


def test_latency_coding():
    model, inputs = dense(), spikegen.latency(torch.rand(40, 30), 12, normalize=True, linear=True)
    assert_close(
        converted(model, inputs, time_axis=0)(inputs), own_outputs(model, inputs, time_axis=0)
    )


def test_features_in_different_units_and_an_outlier():
    model, norm = dense(4), nn.BatchNorm1d(4, momentum=1, eps=1e-12)
    inputs = torch.randn(200, 4) * torch.tensor([1e-3, 1, 50, 2]) + torch.tensor([0, 0, 90, 1000])
    norm(inputs), model.layers.insert(0, norm)
    examples = inputs.clone()
    examples[5, 1] = 100
    net = converted(model, examples, steps=8)
    assert_close(net(inputs).sum(0), own_outputs(model, inputs, 8).sum(0))


def test_a_tiny_threshold_leaves_the_other_neurons_their_bits():
    model, inputs = dense(), spikes(40, 30)
    model.layers[1].threshold = torch.tensor([1e-4] + [1] * 39)
    found = converted(model, inputs, steps=8)(inputs)
    assert_close(found.sum(0), own_outputs(model, inputs, 8).sum(0), 0.05)


@pytest.mark.parametrize("neuron", [True, False])
def test_batch_norm_of_constant_neurons_leaves_the_other_weights_their_bits(neuron):
    inputs, norm = torch.rand(200, 20), nn.BatchNorm1d(40, momentum=1, eps=1e-5)
    model = nn.Sequential(nn.Linear(20, 40), leaky(threshold=0.3), norm, nn.Linear(40, 5))
    with torch.no_grad():
        model[0].bias[:] = torch.tensor([-9, 9] + [0.3] * 38)  # one silent, one always firing
        norm(torch.cat([model[:2](inputs) for _ in range(16)]))
    model.extend([leaky(threshold=0.5)] * neuron)
    found = converted(model, inputs, steps=16)(inputs)
    assert_close(found.sum(0), own_outputs(model, inputs, 16).sum(0), 0.15)


def test_an_integrator_keeps_clear_of_saturation_or_says_so():
    model = dense()
    model.layers.append(leaky(1.0, "none", output=True))
    net, inputs = converted(model, spikes(200, 4, 30), time_axis=0), spikes(600, 4, 30)
    assert_close(net(inputs)[1], own_outputs(model, inputs, time_axis=0)[1], 0.02)
    with pytest.raises(UserError, match="outgrown"):
        net(spikes(20_000, 1, 30))


class Adapting(snn.Leaky):
    def fire(self, mem):
        return super().fire(mem - 0.5)


def looping(step, ending=torch.stack):
    def forward(model, x):
        sffl_snn.reset(model)
        return ending([step(model, x, t) for t in range(5)])

    return Model(
        forward,
        fc=nn.Linear(8, 8),
        a=leaky(),
        b=snn.Leaky(0.9),
        c=snn.Leaky(0.9, 99.0, reset_mechanism="none"),
    )


def in_order(*modules):
    return nn.Sequential(nn.Unflatten(1, (2, 2, 2)), *modules)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: in_order(nn.ReLU(), leaky()), r"model.1 \(ReLU\) applies `relu`"),
        (lambda: in_order(leaky(), nn.LayerNorm(2), leaky()), "`layer_norm`, which is not linear"),
        (lambda: in_order(nn.BatchNorm2d(2, track_running_stats=False), leaky()), "its batch"),
        (lambda: in_order(nn.MaxPool2d(2), nn.Conv2d(2, 2, 1), leaky()), "then other weights"),
        (lambda: in_order(snn.Alpha(0.9, 0.8, init_hidden=True)), r"\(Alpha\) cannot be conv"),
        (lambda: in_order(Adapting(0.9, init_hidden=True)), r"\(Adapting\) does not respond as"),
        (lambda: in_order(leaky(float("nan"))), "NaN"),
        (lambda: snn.LeakyParallel(8, 4, beta=0.9), "rectifies its potential"),
        (lambda: in_order(leaky(inhibition=True)), "only one neuron"),
        (lambda: in_order(*[leaky()] * 2), "takes 16 steps where 8"),
        (lambda: in_order(nn.Linear(3, 3), leaky()), "fails on the examples. RuntimeError"),
        (lambda: in_order(nn.Linear(2, 3)), "none of snnTorch's neurons"),
        (lambda: in_order(leaky(threshold=99.0)), r"silent.*model.1 \(Leaky\) never fires"),
        (lambda: looping(lambda m, x, t: m.a(spikegen.rate_conv(x))), "outside the model"),
        (lambda: looping(lambda m, x, t: m.a(m.fc(x) * (t + 1))), "weights that change with time"),
        (lambda: looping(lambda m, x, t: m.c(x * (1 + t / 20))[1]), r"model.c \(Leaky\) does not"),
        (lambda: looping(lambda m, x, t: m.a(x - x.mean(0))), "mixes the examples"),
        (lambda: looping(lambda m, x, t: m.a(m.b(x)[1])), "takes the potential of model.b"),
        (lambda: looping(lambda m, x, t: m.b(x, m.b.mem / 2)[0]), "changed between steps"),
        (lambda: looping(lambda m, x, t: m.a(x) + x), "takes the input"),
        (lambda: looping(lambda m, x, t: m.a(x), lambda s: sum(s).argmax(1)), "`argmax`"),
        (lambda: looping(lambda m, x, t: m.a(x), lambda s: sum(s).sum()), "as a loss does"),
        (lambda: looping(lambda m, x, t: m.a(x), lambda s: sum(s).numpy()), "returns a ndarray"),
        (
            lambda: looping(lambda m, x, t: m.a(x), lambda s: torch.stack(s).cumsum(0)),
            "mixes the st",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:Inhibition")
def test_what_a_circuit_cannot_hold_is_refused_by_name(make, message):
    model = make()
    with pytest.raises(UserError, match=message):
        converted(model, torch.rand(20, 8), steps=8 if isinstance(model, nn.Sequential) else None)


def with_weights_that_cancel(size):
    """Two huge ones, which leave the others no bits."""
    model, inputs = dense(), spikes(40, 30)
    inputs[:, 0] = inputs[:, 1]
    model.layers[0].weight.data[:, :2] = torch.tensor([size, -size])
    return model, inputs


def test_second_synapses_rescue_what_8_bits_ruin():
    (model, inputs), lines = with_weights_that_cancel(100), []
    net = sffl_snn.load(sffl_snn.convert(model, inputs, steps=8, show=lines.append))
    assert_close(net(inputs).sum(0), own_outputs(model, inputs, 8).sum(0))
    assert "a second synapse for each weight: 1" in lines[0]


def test_a_circuit_that_rounding_ruins_is_refused_with_the_layer_and_a_tolerance_that_works():
    model, inputs = with_weights_that_cancel(10_000)
    with pytest.raises(UserError, match=r"far from the model, first in model.layers.1") as refusal:
        converted(model, inputs, steps=8)
    converted(model, inputs, steps=8, tolerance=float(str(refusal.value).split()[-1][:-1]))


def test_an_outlier_that_ruins_the_inputs_is_named():
    examples = torch.rand(100, 30)
    examples[5, 1] = 1e6
    with pytest.raises(UserError, match=r"reach 1e\+06 but are typically 0.[45]"):
        converted(dense(), examples, steps=8)
