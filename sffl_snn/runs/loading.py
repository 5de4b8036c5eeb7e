"""`load`: the one way to open a run or a circuit."""

from pathlib import Path

from sffl_chip.circuit import Circuit, load_circuit
from sffl_chip.errors import reading
from sffl_snn.engine import ExecutorName, make_executor
from sffl_snn.inference.deployment import Deployment
from sffl_snn.runs import folder
from sffl_snn.runs.run import Run


def load(
    source: Circuit | str | Path, *, engine: ExecutorName = "fused", device: str = "cpu"
) -> Deployment:
    """Open a finished run's folder, a circuit file or a `Circuit`. No file is ever executed.

    Either result has `evaluate`, `predict`, `counts`, `record`, `with_settings` and `export`. The
    `engine` is "fused" or "snntorch", on the `device` "cpu" or "cuda"; or "lava" or "numpy".
    A converted circuit can also be called, as its model was.
    """
    executor = make_executor(engine, device)
    if not isinstance(source, Circuit):
        with reading(source):
            is_file = Path(source).expanduser().is_file()
        if not is_file:
            return Run.unpack(folder.read(source), executor)
        source = load_circuit(source)
    return Deployment.of(source, executor)
