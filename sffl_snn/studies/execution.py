"""Runs the cells that a folder does not hold yet. Only this process touches the folder."""

import os
import threading
import time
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
from sffl_snn.recipes import recipe_text
from sffl_snn.runs import folder
from sffl_snn.studies.cells import Cell, Outcome, Training, work

FORMAT_VERSION = 1


class Store:
    """Networks as ordinary runs, and finished cells, each under its key."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def cell_path(self, key: str) -> Path:
        return self.path / "cells" / f"{key}.safetensors"

    def network(self, key: str) -> Path | None:
        """The folder of a finished network whose key starts so."""
        return next((p.parent for p in self.path.glob(f"networks/{key}*/{folder.WEIGHTS}")), None)

    def result(self, cell: Cell) -> dict[str, Any]:
        return load_arrays(self.cell_path(cell.key), "cell", FORMAT_VERSION)[0]

    def keep(self, outcome: Outcome, checksum: int) -> None:
        if outcome.saved:  # the weights come last: once they are written, a run is whole
            path, recipe = (
                self.path / "networks" / outcome.network,
                folder.recipe_of(outcome.saved[0]),
            )
            write_atomically(path / folder.RECIPE, recipe_text(recipe).encode())
            folder.save(path, outcome.saved, checksum)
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
    """One task for each network. One that needs another's blocks waits for the next wave."""
    waiting: dict[str, tuple[Training, dict[str, Cell]]] = {}
    for cell in cells:
        if not store.cell_path(cell.key).exists():
            waiting.setdefault(cell.training.key, (cell.training, {}))[1][cell.key] = cell
            if (start := cell.training.start) and not store.network(start.blocks):
                waiting.setdefault(start.key, (start, {}))
    if not waiting:
        return

    def wave(networks: list[tuple[Training, dict[str, Cell]]]) -> Iterator[Any]:
        learning, task = set(), joblib.delayed(work)
        for training, own in networks:
            trained = store.network(training.key)
            path = trained or store.network((training.start or training).blocks)
            if path or not (training.start or training.blocks in learning):
                learning.add(training.blocks)
                stored = path and folder.read(path)
                yield task(training, list(own.values()), data, stored, bool(trained), device)

    checksum = data.checksum()
    backend = _cluster(scheduler, data) if scheduler else _processes(jobs)
    with (
        backend,
        progress_bar(total=len(waiting), desc="study", unit="network", shown=progress) as bar,
        joblib.Parallel(return_as="generator_unordered", batch_size=1) as parallel,
    ):
        while waiting:
            for outcome in parallel(wave(list(waiting.values()))):
                store.keep(outcome, checksum)
                del waiting[outcome.network]
                bar.update()


@contextmanager
def _processes(jobs: int) -> Iterator[joblib.parallel_config]:
    """The workers divide the threads that torch would use here. One job runs in this process."""
    share = max(1, torch.get_num_threads() // jobs)
    workers = {"inner_max_num_threads": share, "initializer": _end_with, "initargs": (os.getpid(),)}
    try:
        with joblib.parallel_config("loky", n_jobs=jobs, **workers) as config:
            yield config
    finally:
        if jobs > 1:  # idle workers would bring today's imports to the next study
            get_reusable_executor(reuse=True).shutdown()


def _end_with(parent: int) -> None:
    """A study that is killed cannot end its workers, so each watches for that."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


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
