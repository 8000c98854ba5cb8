import subprocess
import sys
import time

import psutil
import pytest
from training_tools import linear_table

from sominfer.cli import main


@pytest.mark.slow
def test_a_killed_evaluation_leaves_no_worker_running(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    linear_table(50).to_csv("t.csv", index=False)
    (tmp_path / "e.yaml").write_text("table: t.csv\nvariables: [a, b]\ntraining: {epochs: 2}\n")
    assert main(["train", "e.yaml", "--out", "m"]) == 0
    command = [
        "-m",
        "sominfer",
        "evaluate",
        "m",
        "--out",
        "report",
        "--workers",
        "2",
        "--folds",
        "5",
        "--repeats",
        "5",
    ]
    with subprocess.Popen([sys.executable, *command]) as driver:
        parent = psutil.Process(driver.pid)
        while sum("LokyProcess" in " ".join(one.cmdline()) for one in parent.children()) < 2:
            assert driver.poll() is None
            time.sleep(0.1)
        time.sleep(1)  # for the first jobs to be handed out
        workers = parent.children(recursive=True)
        driver.kill()
    deadline = time.monotonic() + 60
    while (left := list(filter(is_alive, workers))) and time.monotonic() < deadline:
        time.sleep(0.1)
    for worker in left:
        worker.kill()
    assert not left


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
