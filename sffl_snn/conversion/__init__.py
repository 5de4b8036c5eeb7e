"""A user's own snnTorch network, or a NIR graph, as a Circuit."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import nn

from sffl_chip.circuit import Circuit, check_ranges, check_stock
from sffl_chip.circuit.encoding import INPUT_LIMIT
from sffl_chip.circuit.parts import Reset
from sffl_chip.circuit.ranges import GRADED_LIMIT, MAX_STEPS
from sffl_chip.errors import UserError
from sffl_snn.conversion.chain import Chain
from sffl_snn.conversion.fidelity import measure_fidelity
from sffl_snn.conversion.inputs import as_examples, fit_input
from sffl_snn.conversion.modules import add_modules, unnested
from sffl_snn.model.blocks import Block


def convert(
    module: Any,
    examples: Any,
    *,
    steps: int,
    classes: Sequence[str] | None = None,
    stock: bool = False,
    dt: float | None = None,
    reset: Reset | None = None,
    show: Callable[[str], None] = print,
) -> Circuit:
    """Round a trained network to a Circuit, which runs on the fused engine and in Lava.

    `module` is an `nn.Sequential`, a NIR graph or a NIR file: docs/convert.md lists what it may
    hold. It is taken in evaluation mode, and left as it was. `examples` are float inputs as it
    takes them at one step, [image, channel, y, x] or [image, feature]. They fix the input's range,
    and the circuit takes the same units. An input is shown for `steps` steps.

    `classes` names the outputs, by default "0", "1" and so on. `stock` keeps to what Lava's own
    processes can express, or refuses. `dt` is the length of a step in a NIR graph's unit of time,
    and `reset` replaces its neurons' reset. `show` gets the report of how far the circuit's firing
    is from the float network's.
    """
    if steps not in range(1, MAX_STEPS + 1):
        raise UserError(f"The number of steps is {steps}; the limit is 1 to {MAX_STEPS}.")
    if not isinstance(module, nn.Module):
        from sffl_snn.conversion.nir import from_nir

        module = from_nir(module, dt, reset)
    elif dt is not None or reset is not None:
        raise UserError("dt and reset are for NIR graphs: a module's neurons have their own.")
    modules, examples = unnested(module), as_examples(examples)
    synapses = nn.Conv2d | nn.Linear | Block
    first = next((each for each in modules.values() if isinstance(each, synapses)), None)
    # Stock Lava cannot shift a convolution's sums, so coarser inputs leave its weights more bits.
    limit = INPUT_LIMIT if stock and not isinstance(first, nn.Linear) else GRADED_LIMIT
    pads = isinstance(first, nn.Conv2d) and first.padding not in ("valid", (0, 0))
    scaling = fit_input(examples, limit, keep_zero=pads)
    chain = Chain(scaling, examples, steps, stock)
    add_modules(chain, modules)
    layers, readout = chain.finish()
    names = tuple(map(str, range(len(readout.bias)) if classes is None else classes))
    if not len(names) == len(set(names)) == len(readout.bias):
        raise UserError(f"The network has {len(readout.bias)} outputs: give as many class names.")
    circuit = Circuit(scaling.encoder, layers, readout, names, steps)
    check_ranges(circuit)
    if stock:
        check_stock(circuit, "Convert without stock=True.")
    show(str(measure_fidelity(modules, circuit, examples)))
    return circuit
