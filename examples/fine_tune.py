"""Takes a trained network into snnTorch, fine-tunes it on the labels, and runs it in Lava again."""

import torch
import torch.nn.functional as F

import sffl_snn

data = sffl_snn.load_data("sample")
images = torch.tensor(data.train.images[:, 0]) / 255
labels = torch.tensor(data.train.labels)

run = sffl_snn.train("demo", data)
model = run.module()
torch.manual_seed(0)
batches = torch.cat([torch.randperm(len(images)) for epoch in range(2)]).split(100)
optimiser = torch.optim.Adam(model.parameters(), 5e-4)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, len(batches))
for batch in batches:
    optimiser.zero_grad()
    F.cross_entropy(model(images[batch]), labels[batch]).backward()
    optimiser.step()
    schedule.step()

circuit = sffl_snn.convert(model, images[:1000])
print(f"Before: {run.evaluate(data.test).accuracy:.1%}")
print(f"After: {sffl_snn.load(circuit).evaluate(data.test).accuracy:.1%}")
in_lava = sffl_snn.simulate(circuit, data.test, limit=20, verify=True)
print(f"In Lava, {in_lava.spikes_differing} of {in_lava.spikes_compared:,} spikes differ")
