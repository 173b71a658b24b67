"""Rows that arrive from another process never carry this one's records."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from torch_support import named_rows, origins, torch


def test_no_collective_leaves_a_wrong_record(tmp_path):
    command = [sys.executable, Path(__file__).with_name("collective_calls.py")]
    extras = ["lightning"] if importlib.util.find_spec("lightning") else []
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen([*command, rank, tmp_path / "store", *extras], env=environment) for rank in "01"]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


def test_a_process_group_written_in_python_still_reaches_its_backend(tmp_path, monkeypatch):
    class Group(torch.distributed.ProcessGroup):
        pass

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    group, x = Group(0, 1), origins()
    group._register_backend(
        torch.device("cpu"), Group.BackendType.GLOO, torch.distributed.ProcessGroupGloo(store, 0, 1)
    )
    group.allreduce([x]).wait()
    assert named_rows(x) == []
