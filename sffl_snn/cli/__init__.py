"""Thin commands over the Python API. Each imports what it needs only when it runs."""

import io
import logging
import os
import sys

import typer

from sffl_chip.errors import UserError
from sffl_chip.lava import LavaFailed
from sffl_chip.text import printable
from sffl_snn.cli import bench, deployment, runs, studies

app = typer.Typer(
    help="Train spiking networks from their own noise, and run them in Lava with the same spikes.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    runs.demo,
    runs.train,
    runs.evaluate,
    runs.predict,
    runs.detect,
    deployment.export,
    deployment.simulate,
    deployment.inspect,
    studies.study,
    studies.report,
    bench.bench,
):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    # Read when torch loads. Threads that spin as they wait make a busy machine ten times as slow.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    try:
        app(arguments, prog_name="sffl-snn")
    except (UserError, LavaFailed) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
    except PermissionError as error:
        print(f"Error: Cannot use {printable(error.filename)}: {error.strerror}.", file=sys.stderr)
        sys.exit(2)
