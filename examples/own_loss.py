"""Train the blocks with a local loss of your own, and compare it with the default rule."""

import torch

import sffl_snn


def redundancy(counts):
    """Each channel should agree with itself in another trial, and with no other channel.

    `counts` are one block's spikes, [trial, image, channel, y, x]. The idea is that of Barlow
    Twins (Zbontar et al., 2021), with the neurons' noise in place of augmentation.
    """
    vectors = counts.movedim(2, -1).flatten(1, -2)  # [trial, image and position, channel]
    first, second = (vectors - vectors.mean((0, 1))) / (vectors.var((0, 1)) + 0.01).sqrt()
    correlation = first.T @ second / len(first)
    return (correlation - torch.eye(len(correlation))).square().sum(1).mean()


if __name__ == "__main__":
    data = sffl_snn.load_data("sample").subset(1000, 1000)
    run = sffl_snn.train("demo", data, loss=redundancy)
    print(f"Accuracy with this loss: {run.evaluate().accuracy:.1%}")

    # Over three seeds, beside the default rule, the paper's loss and both controls:
    # print(sffl_snn.study("rules", data, "runs/rules", losses={"redundancy": redundancy}))
