"""Lava's `Conv` and `Dense` with fast models. As subclasses, they need no special RunConfig."""

from functools import cached_property

import numpy as np
from lava.magma.core.decorator import implements, requires, tag
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from lava.proc.conv.models import AbstractPyConvModel, PyConvModelFixed
from lava.proc.conv.process import Conv
from numpy.lib.stride_tricks import sliding_window_view


class FastConv(Conv):
    """For a circuit's layers only: stride 1, one group, and currents that float32 holds exactly."""


@implements(proc=FastConv, protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class FastConvModel(AbstractPyConvModel):
    """One matrix product a step, where Lava's model calls SciPy for each pair of channels."""

    s_in = PyConvModelFixed.s_in
    a_out = PyConvModelFixed.a_out
    a_buf = PyConvModelFixed.a_buf
    weight = PyConvModelFixed.weight

    def run_spk(self) -> None:
        self.a_out.send(self.a_buf)
        interior, patches = self.views
        interior[:] = self.s_in.recv()
        currents = patches.reshape(-1, len(self.matrix)) @ self.matrix
        self.a_buf[:] = currents.reshape(self.a_buf.shape)

    @cached_property
    def matrix(self) -> np.ndarray:
        """[patch, out]. Lava's kernels are those of a true convolution, so they flip."""
        flipped = self.weight[:, ::-1, ::-1].reshape(len(self.weight), -1)
        return np.ascontiguousarray(flipped.T, np.float32)

    @cached_property
    def views(self) -> tuple[np.ndarray, np.ndarray]:
        """Of one padded buffer: the input's place, and the patches [x, y, dx, dy, channel]."""
        (width, height, channels), (left, top) = self.s_in.shape, self.padding.tolist()
        padded = np.zeros((width + 2 * left, height + 2 * top, channels), np.float32)
        patches = sliding_window_view(padded, self.weight.shape[1:])[:, :, 0]
        return padded[left : left + width, top : top + height], patches
