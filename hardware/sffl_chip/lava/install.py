"""Lava is installed apart from this package, because its metadata admits only Python 3.10."""

import importlib.metadata
import importlib.util
import shlex
import shutil
import sys

from sffl_chip.errors import UserError

LAVA_VERSION = "0.10.0"


class LavaMissing(UserError):
    """The message has the command that installs Lava for this interpreter."""


def require_lava() -> None:
    """Refuse to go on without the one version that we patch."""
    try:
        version = importlib.metadata.version("lava-nc")
    except importlib.metadata.PackageNotFoundError:
        version = None
    if version != LAVA_VERSION:
        state = f"{version} is installed" if version else "it is not installed"
        raise LavaMissing(
            f"This needs Lava {LAVA_VERSION}, but {state}. Install it with: {install_command()}"
        )


def install_command() -> str:
    """The shell command that installs Lava for this interpreter."""
    python = shlex.quote(sys.executable)
    package = f"lava-nc=={LAVA_VERSION}"
    with_pip = f"{python} -m pip install --no-deps --ignore-requires-python {package}"
    if importlib.util.find_spec("pip"):
        return with_pip
    if shutil.which("uv"):  # its environments have no pip
        return f"uv pip install --python {python} --no-deps {package}"
    return f"{python} -m ensurepip && {with_pip}"
