"""Trains an ordinary snnTorch network with the ED loss, without labels, and runs it in Lava."""

import torch
from torch import nn

from sffl_snn import NoisyLIF, convert, load_data, reset, simulate, trial_ed_terms

data = load_data("sample")
x, y = torch.tensor(data.train.images[:, 0]) / 255, torch.tensor(data.train.labels)


def rates(net, images, steps):
    reset(net)  # a new window, with new noise
    return sum(net(images) for _ in range(steps)) / steps


for name, learning_rate in (("untrained", 0.0), ("trained", 0.01)):
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Conv2d(1, 16, 7, stride=3, bias=False),
        nn.BatchNorm2d(16, affine=False),  # ED ignores scale, and a threshold does not
        NoisyLIF(threshold=2.0, membrane=0.1, init_hidden=True),  # an snntorch.Leaky with noise
        nn.AvgPool2d(2),
    )
    optimiser = torch.optim.Adam(net.parameters(), learning_rate)
    for _ in range(150):
        batch = x[torch.randint(len(x), (64,))]
        ed_c, ed_d = trial_ed_terms(torch.stack([rates(net, batch, 1) for trial in range(2)]))
        optimiser.zero_grad()
        (3 * ed_c.log() - ed_d.log()).backward()
        optimiser.step()

    with torch.no_grad():  # labels enter only here, in a readout fitted by ridge regression
        features = torch.cat([rates(net.eval(), part, 8).flatten(1) for part in x.split(250)])
        gram, readout = features.T @ features + 10 * torch.eye(256), nn.Linear(256, 10, bias=False)
        readout.weight[:] = torch.linalg.solve(gram, features.T @ torch.eye(10)[y]).T
    circuit = convert(nn.Sequential(net, nn.Flatten(), readout), x, steps=8, classes=data.classes)
    test = simulate(circuit, data.test, verify=True)
    print(f"{name}: {test.accuracy:.1%} in Lava; {test.spikes_differing} spikes differ")
