"""Seeded random snnTorch networks, and their comparison with a circuit."""

import numpy as np
import snntorch as snn
import torch
from torch import nn

import sffl_snn


def leaky(reset="subtract", beta=0.9, **options):
    return snn.Leaky(beta, reset_mechanism=reset, init_hidden=True, **options)


def converted(network, examples, steps=16, **options):
    return sffl_snn.convert(network, examples, steps=steps, show=lambda _: None, **options)


@torch.no_grad()
def mean_output(network, examples, steps):
    sffl_snn.reset(network.eval())
    return sum(network(examples) for _ in range(steps)).numpy() / steps


def agreement(network, circuit, examples, expected=None):
    """1 less the circuit's mean error, as a share of the outputs' spread over the examples."""
    expected = mean_output(network, examples, circuit.steps) if expected is None else expected
    labels = np.zeros(len(examples), int)
    scores = sffl_snn.load(circuit).evaluate((examples, labels), progress=False).scores
    if type(circuit.readout).__name__ == "SpikeCounts":
        scores = scores / circuit.steps
    return 1 - np.abs(scores - expected).mean() / (3 * expected.std(0).mean())


def random_network(seed, examples=None, classes=4):
    """With examples for it. Each layer is scaled so that it fires."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    if examples is None:
        examples = torch.rand(24, pick(1, 2, 3), pick(13, 16), pick(12, 17))
        examples = examples * torch.rand(24, 1, 1, 1) * pick(1, 255, 3) - pick(0, 0, 0.7)
    network = nn.Sequential()

    def add(*modules):
        network.extend(modules)
        return torch.tensor(mean_output(network, examples, 4))

    def add_layer(synapses, norm, before=(), after=()):
        with torch.no_grad():
            spread = add(synapses).std()
            for parameter in synapses.parameters():
                parameter /= spread
            if rng.random() < 0.4:
                norm.running_var.uniform_(0.5, 2), norm.running_mean.normal_(0, 0.3)
                norm.weight.uniform_(0.5, 1.5), norm.bias.normal_(0.1, 0.1)
                before = pick((norm, *before), (*before, norm))
        neuron = leaky(
            pick("subtract", "subtract", "zero"), pick(0.5, 0.9, 1.0), threshold=pick(1.0, 1.5)
        )
        return add(nn.Sequential(*before, neuron, *after))

    signal = examples
    for _ in range(rng.integers(3)):
        inputs, out = signal.shape[1], pick(6, 12)
        size, groups = pick(1, 2, 3, (3, 2)), pick(1, 1, np.gcd(inputs, out).item())
        stride, dilation = (pick(1, 1, 2) if min(signal.shape[2:]) > 9 else 1 for _ in range(2))
        bias = rng.random() < 0.7
        conv = nn.Conv2d(inputs, out, size, stride, pick(0, 1, (0, 1)), dilation, groups, bias)
        pools = [pick(nn.MaxPool2d, nn.AvgPool2d)(*pick((2,), (2, 1), ((1, 2),)))]
        pools *= min(signal.shape[2:]) > 5
        padded = pick(nn.MaxPool2d, nn.AvgPool2d)(3, 2, 1)
        before, after = pick((pools, ()), ((), pools), ((), [padded]), ((), [nn.Dropout2d()]))
        signal = add_layer(conv, nn.BatchNorm2d(out), before, after)
    signal = add(*pick([], [], [nn.AvgPool2d(2, 1)] * (min(signal.shape[2:]) > 1)), nn.Flatten())
    for _ in range(rng.integers(len(network) < 3, 3)):
        linear = nn.Linear(signal.shape[1], pick(30, 70))
        after = pick((), [nn.Dropout()], [nn.BatchNorm1d(linear.out_features)])
        signal = add_layer(linear, nn.BatchNorm1d(linear.out_features), after=after)
    if rng.random() < 0.5:
        add_layer(nn.Linear(signal.shape[1], classes), nn.BatchNorm1d(classes))
    else:
        add(nn.Linear(signal.shape[1], classes))
    return network, examples
