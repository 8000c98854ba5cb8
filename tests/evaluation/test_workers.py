import subprocess
import sys
import time
from functools import partial

import psutil
import pytest
from distributed import Client, LocalCluster
from pandas.testing import assert_frame_equal
from training_tools import linear_table

import sominfer as si
from sominfer.cli import main
from sominfer.evaluation.running.finished_jobs import FinishedJobs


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
        while sum("--multiprocessing-fork" in one.cmdline() for one in parent.children()) < 2:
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


@pytest.fixture
def fitted():
    table = linear_table(50)
    model = si.fit(table, ["a", "b"], ["x"], training={"epochs": 2})
    return partial(si.evaluate, model, table, folds=3, bootstrap=200, training_shares=[])


@pytest.mark.slow
def test_a_stopped_report_resumes_to_the_same_predictions(fitted, tmp_path, monkeypatch, capsys):
    keep, kept = FinishedJobs.keep, []

    def stop_at_the_third(jobs, name, trial):
        if len(kept) == 2:
            raise KeyboardInterrupt
        kept.append(keep(jobs, name, trial))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(FinishedJobs, "keep", stop_at_the_third)
        fitted(out=tmp_path / "report", workers=1)
    resumed = fitted(out=tmp_path / "report", workers=1)
    assert "Resuming, with 2 jobs done before" in capsys.readouterr().err
    assert_frame_equal(resumed.predictions, fitted(workers=1).predictions)
    assert [one.name for one in tmp_path.iterdir()] == ["report"]


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_predictions(fitted):
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=1, **local) as cluster, Client(cluster) as client:
        spread = fitted(scheduler=client)
    assert_frame_equal(spread.predictions, fitted(workers=1).predictions, atol=1e-5)
