"""The fast executor on a CPU. Importing this imports numba, and not torch.

The `executor` takes chunks of windows through each `layer`, and gathers the `outputs`. A layer has
a `plan` for each connection, and its `neuron_arrays`. It calls the `kernels`, which inline the code
of `synapses`, `neurons` and their `draws`. `sparse` has the kernel for convolutions with few
synapses. All are written in the vectors of `lanes`. Spikes are bits throughout: uint8 [window, y,
x, step, channel / 8].
"""

from sffl_chip.fused.executor import Fused

__all__ = ["Fused"]
