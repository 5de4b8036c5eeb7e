"""Whatever happens, a simulation ends with the cause and leaves nothing behind."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from circuits import random_circuit, random_event_circuit, random_images, reference_trace
from sffl_chip.circuit import save_circuit
from sffl_chip.lava import Lava, simulate

PATIENCE = 30  # seconds after which a test calls it a hang
PROGRAM = """
import sys, numpy as np
from sffl_chip.circuit import load_circuit
from sffl_chip.lava import simulate
circuit = load_circuit(sys.argv[1])
sys.stderr.isatty = lambda: True  # so that the log shows the progress bar
{before}
images = np.zeros(({images}, *circuit.encoder.shape), np.uint8)
print(simulate(circuit, images, trials={trials}).sums.shape, 'lava' in sys.modules)
"""
ENDLESS = {"images": 10**6, "trials": 1}


class Caller:
    """A user's program, with no file as in a notebook. Its environment marks its descendants."""

    def __init__(self, folder):
        self.folder, self.mark = folder, uuid.uuid4().hex
        save_circuit(random_circuit(4, widths=[3, 4], size=(4, 4)), folder / "circuit")

    def start(self, before="", images=2, trials=1, prefix=(), **environment):
        program = PROGRAM.format(before=before, images=images, trials=trials)
        self.log = self.folder / "log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, sys.executable, "-c", program, self.folder / "circuit"],
                stdout=log,
                stderr=log,
                env=os.environ | environment | {"CALLER_MARK": self.mark},
                start_new_session=True,
            )
        return self

    def stepping(self):
        """Waits for the progress bar to move. Returns Lava's interpreter and its workers."""
        self.until(lambda: re.search(r"Lava:.*\| [1-9]\d*/", self.log.read_text()))
        [child] = psutil.Process(self.process.pid).children()
        return child, child.children()

    def ended(self):
        self.process.wait(PATIENCE)
        self.until(lambda: not self.survivors())
        return self.log.read_text()

    def survivors(self):
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("CALLER_MARK") == self.mark
        ]

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.05)


@pytest.fixture
def caller(tmp_path):
    caller = Caller(tmp_path)
    yield caller
    for process in caller.survivors():
        with suppress(psutil.NoSuchProcess):
            process.kill()


def test_a_program_without_a_file_runs_and_never_imports_lava(caller):
    assert "(1, 2, 3) False" in caller.start().ended()


def test_after_a_data_loader(caller):
    loader = "import torch; list(torch.utils.data.DataLoader(range(4), num_workers=1))"
    assert "(1, 2, 3) False" in caller.start(loader).ended()


def test_files_in_the_working_folder_do_not_shadow_the_childs_imports(caller):
    (caller.folder / "scipy.py").write_text("raise SystemExit('shadowed')")
    move = f"import os; sys.path.remove(''); os.chdir({str(caller.folder)!r})"
    assert "(1, 2, 3) False" in caller.start(move).ended()


@pytest.mark.parametrize("layer", [0, 1], ids=["Lava hangs", "Lava stops"])
def test_a_model_that_raises(caller, layer):
    (caller.folder / "sitecustomize.py").write_text(
        "from sffl_chip.lava.steppers import Stepper\n"
        "def step(self, signals, keys, step, sound=Stepper.step):\n"
        f"    if step == 2 and self.layer.connection.source == {layer - 1}:\n"
        "        raise ArithmeticError('a broken model')\n"
        "    sound(self, signals, keys, step)\n"
        "Stepper.step = step\n"
    )
    log = caller.start(PYTHONPATH=os.pathsep.join([str(caller.folder), *sys.path])).ended()
    assert re.search(r"LavaFailed.*in run_spk.*ArithmeticError: a broken model", log, re.DOTALL)


def test_a_killed_worker(caller):
    _, workers = caller.start(**ENDLESS).stepping()
    workers[2].kill()
    assert f"LavaFailed: Lava's worker {workers[2].pid} was killed by signal 9" in caller.ended()


def test_a_killed_interpreter(caller):
    child, _ = caller.start(**ENDLESS).stepping()
    child.kill()
    assert "LavaFailed: Lava's interpreter was killed by signal 9" in caller.ended()


def test_ctrl_c(caller):
    # A shell's background jobs inherit an ignored SIGINT.
    terminal = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    caller.start(terminal, **ENDLESS).stepping()
    os.killpg(caller.process.pid, signal.SIGINT)
    assert caller.ended().endswith("KeyboardInterrupt\n")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_terminated_or_killed_caller(caller, number):
    caller.start(**ENDLESS).stepping()
    caller.process.send_signal(number)
    caller.ended()
    assert caller.process.returncode == -number


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_killing_caller_and_watchdog_together_leaves_no_worker_or_shared_memory(caller):
    child, _ = caller.start(**ENDLESS).stepping()
    mapped = set(re.findall(r"/dev/shm/\S+", Path(f"/proc/{child.pid}/maps").read_text()))
    child.suspend()
    caller.process.kill()
    child.kill()
    caller.ended()
    assert mapped
    assert not [path for path in mapped if Path(path).exists()]


@pytest.mark.parametrize("limit", [6, 16], ids=["for the caller", "for Lava"])
def test_too_few_file_descriptors(caller, limit):
    lower = f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, ({limit}, {limit}))"
    assert "UserError: Lava has too few file descriptors" in caller.start(lower).ended()


def test_a_low_soft_limit_on_file_descriptors_is_raised(caller):
    lower = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (16, 256))"
    assert "(1, 2, 3) False" in caller.start(lower).ended()


def test_too_little_shared_memory(caller):
    mount = 'mount -t tmpfs -o size=64k none /dev/shm && exec "$@"'
    small = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if not shutil.which("unshare") or subprocess.run([*small, "true"]).returncode:
        pytest.skip("this system lets no process have a /dev/shm of its own")
    assert "UserError: Lava has too little shared memory" in caller.start(prefix=small).ended()


def test_streams_end_when_they_are_dropped_and_when_the_caller_exits(caller):
    save_circuit(random_event_circuit(0), caller.folder / "circuit")
    streams = """
import psutil
from sffl_chip.lava import LavaStream
for _ in range(2):
    stream = LavaStream(circuit)
    stream.feed(np.ones(circuit.encoder.shape, np.uint8))
sys.exit(f"{stream.steps == circuit.steps}, {len(psutil.Process().children())} child")
"""
    assert caller.start(streams).ended() == "True, 1 child\n"


def test_an_error_in_the_caller_ends_lava_and_closes_its_pipes():
    circuit, own = random_circuit(0), psutil.Process()
    children, descriptors = set(own.children(recursive=True)), own.num_fds()
    with pytest.raises(ZeroDivisionError):
        simulate(circuit, random_images(circuit, 1), expected=lambda _: 1 / 0)
    assert set(own.children(recursive=True)) <= children
    assert own.num_fds() <= descriptors


def test_memory_does_not_grow_with_the_images(monkeypatch):
    monkeypatch.setattr(Lava, "values_a_call", 2**22)
    circuit = replace(random_circuit(9, widths=[8], size=(20, 20), noisy=False), steps=3)
    images, own, sizes = random_images(circuit, 2000), psutil.Process(), []
    others = set(own.children(recursive=True))

    def expected(chunk):
        processes = {own, *own.children(recursive=True)} - others
        sizes.append(sum(process.memory_info().rss for process in processes))
        return reference_trace(circuit, chunk)

    assert simulate(circuit, images, expected=expected).first_difference is None
    assert len(sizes) >= 9
    assert sizes[-1] - sizes[2] < 10e6  # the spikes in between are over 15 MB
