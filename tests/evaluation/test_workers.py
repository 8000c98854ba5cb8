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
    command = "-m sominfer evaluate m --out report --workers 2 --folds 5 --repeats 50".split()
    with subprocess.Popen([sys.executable, *command], stderr=subprocess.PIPE, text=True) as driver:
        assert any("done: fold" in line for line in driver.stderr)
        workers = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
    assert len(workers) >= 2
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
