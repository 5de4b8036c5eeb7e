"""Trains one layer of an ordinary snnTorch network with `NoisyLIF` and the ED loss: no labels."""

import torch
from snntorch import surrogate
from torch import nn

from sffl_snn import NoisyLIF, ed_terms, load_data, reset

STEPS, TRIALS, BATCH = 8, 2, 16

torch.manual_seed(0)
images = torch.tensor(load_data("sample").train.images[:, 0]) / 255
net = nn.Sequential(
    nn.Conv2d(1, 16, 5, stride=2, bias=False),
    nn.BatchNorm2d(16, affine=False),  # ED ignores scale, and a threshold does not
    NoisyLIF(beta=0.9, threshold=2.0, membrane=0.1, spike_grad=surrogate.atan(), init_hidden=True),
)
optimiser = torch.optim.Adam(net.parameters(), lr=0.02)

for update in range(101):
    batch = images[torch.randint(len(images), (BATCH,))].repeat(TRIALS, 1, 1, 1)
    reset(net)  # a new window, with a new phase
    counts = sum(net(batch) for _ in range(STEPS)).unflatten(0, (TRIALS, BATCH))
    ed_c, ed_d = ed_terms(counts)  # of [trial, image, channel, y, x]
    optimiser.zero_grad()
    (0.5 * ed_c - 0.5 * ed_d).backward()
    optimiser.step()
    if update % 20 == 0:
        print(f"update {update:3}: ED_c {ed_c:.2f}, ED_d {ed_d:.2f}")
