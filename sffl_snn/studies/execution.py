"""Makes the measurements that a folder does not hold yet. Only this process touches the folder."""

import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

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
from sffl_snn.studies.tasks import Measurement, Outcome, Training, work

FORMAT_VERSION = 1
Results = dict[str, dict[str, Any]]  # by a measurement's key


class Task(NamedTuple):
    training: Training
    measurements: dict[str, Measurement]  # by key, since two conditions can be the same


class Store:
    """A study's folder: networks as ordinary runs, and results, each under its key."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def network(self, key: str) -> Path | None:
        """The folder of a finished network whose key starts so."""
        weights = next(self.path.glob(f"networks/{key}*/{folder.WEIGHTS}"), None)
        return weights and weights.parent

    def results(self, measurements: Iterable[Measurement]) -> Results:
        """Those that are stored."""
        paths = {wanted.key: self._result_path(wanted.key) for wanted in measurements}
        return {
            key: load_arrays(path, "measurement", FORMAT_VERSION)[0]
            for key, path in paths.items()
            if path.exists()
        }

    def keep(self, task: Task, outcome: Outcome, checksum: int) -> None:
        """`checksum` is that of the training data."""
        if outcome.saved:  # the weights come last: once they are written, a run is whole
            path = self.path / "networks" / outcome.network
            header, _ = outcome.saved
            write_atomically(path / folder.RECIPE, recipe_text(folder.recipe_of(header)).encode())
            folder.save(path, outcome.saved, checksum)
        for key, result in outcome.results.items():
            if task.measurements[key].reusable:
                save_arrays(self._result_path(key), "measurement", FORMAT_VERSION, result, {})

    def _result_path(self, key: str) -> Path:
        return self.path / "cells" / f"{key}.safetensors"


def measure_all(
    measurements: Sequence[Measurement],
    data: Data,
    store: Store,
    *,
    jobs: int,
    scheduler: str | None,
    device: str,
    progress: bool,
) -> Results:
    """The tasks run in waves: a network that needs another's blocks waits for the next one."""
    results = store.results(measurements)
    waiting = _tasks([wanted for wanted in measurements if wanted.key not in results], store)
    if not waiting:
        return results
    checksum = data.checksum()
    backend = _cluster(scheduler, data) if scheduler else _processes(jobs)
    with (
        backend,
        progress_bar(total=len(waiting), desc="study", unit="network", shown=progress) as bar,
        joblib.Parallel(return_as="generator_unordered", batch_size=1) as parallel,
    ):
        while waiting:
            for outcome in parallel(_wave(list(waiting.values()), data, store, device)):
                store.keep(waiting.pop(outcome.network), outcome, checksum)
                results |= outcome.results
                bar.update()
    return results


def _tasks(measurements: Sequence[Measurement], store: Store) -> dict[str, Task]:
    """One for each network, by its key. Some networks are only there to be started from."""
    tasks: dict[str, Task] = {}
    for measurement in measurements:
        training = measurement.training
        task = tasks.setdefault(training.key, Task(training, {}))
        task.measurements.setdefault(measurement.key, measurement)
        if training.start and not store.network(training.start.blocks_key):
            tasks.setdefault(training.start.key, Task(training.start, {}))
    return tasks


def _wave(tasks: Sequence[Task], data: Data, store: Store, device: str) -> Iterator[Any]:
    """joblib's calls for the tasks that can begin now."""
    blocks_being_learnt = set()
    for training, measurements in tasks:
        finished = stored = None
        if training.loss is None:  # a user's loss may have been edited
            finished = store.network(training.key)
            stored = finished or store.network((training.start or training).blocks_key)
        if not stored and (training.start or training.blocks_key in blocks_being_learnt):
            continue
        blocks_being_learnt.add(training.blocks_key)
        saved = stored and folder.read(stored)
        wanted = list(measurements.values())
        yield joblib.delayed(work)(training, wanted, data, saved, bool(finished), device)


@contextmanager
def _processes(jobs: int) -> Iterator[joblib.parallel_config]:
    """The workers divide the threads that torch would use here. One job runs in this process."""
    threads = max(1, torch.get_num_threads() // jobs)
    try:
        with joblib.parallel_config(
            "loky",
            n_jobs=jobs,
            inner_max_num_threads=threads,
            initializer=_end_with,
            initargs=(os.getpid(),),
        ) as config:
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
        threads = sum(client.nthreads().values())
        if threads < 2:  # joblib would then work here
            raise UserError(f"The cluster at {address} has {threads} workers; it needs 2 or more.")
        with joblib.parallel_config("dask", n_jobs=-1, client=client, scatter=[data]):
            yield
