"""Trains a recurrent snnTorch network on spoken digits, and streams a recording through Lava.

Give it the folder `recordings` of the Free Spoken Digit Dataset, or any such folder of WAV files.
"""

import sys

import snntorch as snn
import torch
from torch import nn

import sffl_snn

data = sffl_snn.load_data(sys.argv[1], label_pattern="{label}_*")  # as spikes of a cochlea
x, x_test = (
    torch.tensor(s.images).flatten(2).transpose(0, 1).float() for s in (data.train, data.test)
)
y, y_test = torch.tensor(data.train.labels), torch.tensor(data.test.labels)


class Listener(nn.Module):
    def __init__(self, inputs, hidden, classes):
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(inputs, hidden), nn.Linear(hidden, classes)
        self.hidden = snn.RLeaky(
            torch.full((hidden,), 0.5), linear_features=hidden, learn_beta=True
        )

    def forward(self, x):  # [step, recording, input]
        spikes, potential = self.hidden.reset_mem()
        total = 0
        for step in x:
            spikes, potential = self.hidden(self.fc1(step / 4), spikes, potential)
            total = total + self.fc2(spikes)
        return total


torch.manual_seed(0)
model = Listener(x.shape[2], 128, len(data.classes))
optimiser = torch.optim.Adam(model.parameters(), 1e-2)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 25)
for _ in range(25):
    for batch in torch.randperm(len(y)).split(64):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x[:, batch]) / 5, y[batch]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
    schedule.step()

circuit = sffl_snn.convert(model, x, time_axis=0)
net = sffl_snn.load(circuit, engine="lava")
for name, scores in (("snnTorch", model(x_test)), ("Lava", net(x_test))):
    print(f"In {name}: {(scores.argmax(1) == y_test).float().mean():.2%}")

with net.stream() as stream:
    heard = [data.classes[stream.feed(chunk).argmax()] for chunk in x_test[:, :1].split(8)]
print(f"A {data.classes[y_test[0]]}, as it is heard: {' '.join(heard)}")
