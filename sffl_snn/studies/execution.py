"""Runs the cells that a folder does not hold yet. Only this process touches the folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import joblib
import torch
from joblib.externals.loky import get_reusable_executor

from sffl_chip.errors import UserError
from sffl_chip.progress import progress_bar
from sffl_chip.storage import load_arrays, save_arrays, write_atomically
from sffl_snn.data import Data
from sffl_snn.interop.extras import needs_extra
from sffl_snn.runs.folder import WEIGHTS
from sffl_snn.studies.cells import Cell, Files, Outcome, Training, read_files, work

FORMAT_VERSION = 1


class Store:
    """Networks as ordinary runs, and finished cells, each under its key."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def network_path(self, key: str) -> Path:
        return self.path / "networks" / key

    def cell_path(self, key: str) -> Path:
        return self.path / "cells" / f"{key}.safetensors"

    def has_network(self, training: Training) -> bool:
        return (self.network_path(training.key) / WEIGHTS).exists()

    def network(self, training: Training) -> Files | None:
        if not self.has_network(training):
            return None
        return read_files(self.network_path(training.key))

    def result(self, cell: Cell) -> dict[str, Any]:
        return load_arrays(self.cell_path(cell.key), "cell", FORMAT_VERSION)[0]

    def keep(self, outcome: Outcome) -> None:
        for name, content in (outcome.files or {}).items():
            write_atomically(self.network_path(outcome.network) / name, content)
        for key, result in outcome.results.items():
            save_arrays(self.cell_path(key), "cell", FORMAT_VERSION, result, {})


def run_cells(
    cells: Sequence[Cell],
    data: Data,
    store: Store,
    *,
    jobs: int,
    scheduler: str | None,
    device: str,
    progress: bool,
) -> None:
    """One task for each network. Those that start from another's kernels come in a second wave."""
    trainings: dict[str, Training] = {}
    waiting: dict[str, dict[str, Cell]] = {}
    for cell in cells:
        if not store.cell_path(cell.key).exists():
            training = cell.training
            for needed in training.needs:
                if not store.has_network(needed):
                    trainings[needed.key] = needed
            trainings[training.key] = training
            waiting.setdefault(training.key, {})[cell.key] = cell
    if not trainings:
        return

    def task(training: Training) -> Any:
        own = list(waiting.get(training.key, {}).values())
        files = store.network(training), list(map(store.network, training.needs))
        return joblib.delayed(work)(training, own, data, *files, device)

    backend = _cluster(scheduler, data) if scheduler else _processes(jobs)
    with (
        backend,
        progress_bar(total=len(trainings), desc="study", unit="network", shown=progress) as bar,
        joblib.Parallel(return_as="generator_unordered", batch_size=1) as parallel,
    ):
        for second in (False, True):
            wave = (each for each in trainings.values() if bool(each.start) == second)
            for outcome in parallel(map(task, wave)):
                store.keep(outcome)
                bar.update()


@contextmanager
def _processes(jobs: int) -> Iterator[joblib.parallel_config]:
    """The workers divide the threads that torch would use here. One job runs in this process."""
    share = max(1, torch.get_num_threads() // jobs)
    try:
        with joblib.parallel_config("loky", n_jobs=jobs, inner_max_num_threads=share) as config:
            yield config
    finally:
        if jobs > 1:  # idle workers would bring today's imports to the next study
            get_reusable_executor(reuse=True).shutdown()


@contextmanager
def _cluster(address: str, data: Data) -> Iterator[None]:
    with needs_extra("dask"):
        from distributed import Client
    try:
        client = Client(address)
    except (OSError, ValueError) as error:
        raise UserError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        if (threads := sum(client.nthreads().values())) < 2:  # joblib would then work here
            raise UserError(f"The cluster at {address} has {threads} workers; it needs 2 or more.")
        with joblib.parallel_config("dask", n_jobs=-1, client=client, scatter=[data]):
            yield
