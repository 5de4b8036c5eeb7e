"""The benchmark's command."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from sffl_snn.cli import options

_PARTS = "inference, predict, training, memory, scaling; on a CPU converted, lava, tutorial."


def bench(
    sizes: Annotated[
        list[str] | None,
        Option("--size", help="quick, paper for its widths, or events. Repeatable."),
    ] = None,
    parts: Annotated[list[str] | None, Option("--part", help=f"{_PARTS} Repeatable.")] = None,
    without: Annotated[
        list[str] | None, Option(help="Leave out a contestant, named as in the report. Repeatable.")
    ] = None,
    run: Annotated[Path | None, Option(help="Time this run in place of the sizes.")] = None,
    data: Annotated[
        str | None, Option(help=f"{options.DATA_HELP} By default, sample or the run's.")
    ] = None,
    device: options.Device = "cpu",
    seconds: Annotated[
        float | None, Option(min=0, max=600, help="To spend on a median: 1, or 0.25 on a GPU.")
    ] = None,
    timeout: Annotated[
        int | None, Option(min=1, max=86400, help="Seconds for a measurement: 300, or 90 on a GPU.")
    ] = None,
    cpu_time: Annotated[
        bool, Option("--cpu-time", help="Count processor time: for one thread on a busy machine.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Time one trained network on our engines, on the installed peers and in Lava.

    By default every part but the tutorial runs at every size. Memory, scaling, converted and stock
    Lava run once.
    """
    from sffl_snn.bench import bench as run_bench

    report = run_bench(
        sizes or (),
        parts or (),
        run=run,
        data=data,
        without=without or (),
        device=device,
        seconds=seconds,
        timeout=timeout,
        cpu_time=cpu_time,
        show=partial(print, file=sys.stderr if as_json else sys.stdout, flush=True),
    )
    options.emit(as_json, report, "", f"Finished in {report['seconds']:.0f} s")
