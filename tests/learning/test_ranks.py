import os
import subprocess
import sys

import pytest
import torch.distributed as dist

from sffl_chip.errors import UserError
from sffl_snn.learning import ranks
from tiny import train_tiny


def test_torch_without_distributed_trains_alone_and_refuses_torchrun(monkeypatch):
    monkeypatch.setattr(dist, "is_available", lambda: False)
    for name in ("is_initialized", "is_torchelastic_launched", "get_rank", "get_world_size"):
        monkeypatch.delattr(ranks.dist, name)
    with ranks.joined("cpu") as device:
        assert train_tiny(device=device).evaluate().accuracy > 0.4
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "1")
    with pytest.raises(UserError, match="without torchrun"), ranks.joined("cpu"):
        pass


@pytest.mark.skipif(sys.platform != "linux", reason="reads the names of threads")
def test_a_group_leaves_no_thread_that_could_abort_pythons_exit():
    code = """import pathlib, torch
from sffl_snn.learning import ranks
def show():
    names = pathlib.Path("/proc/self/task").glob("*/comm")
    print(any("gloo" in name.read_text() for name in names))
with ranks.joined("cpu"):
    torch.optim.AdamW([torch.ones(1, requires_grad=True)])
    show()
show()"""
    alone = {"TORCHELASTIC_RUN_ID": "1", "RANK": "0", "WORLD_SIZE": "1", "GLOO_SOCKET_IFNAME": "lo"}
    environment = os.environ | alone | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.split()[-2:] == ["True", "False"]
