"""Real processes, joined by gloo on the loopback interface.

The study's 18 training and 5 validation rows divide evenly neither into steps nor over two ranks,
and most pieces have no ECG.
"""

import socket
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from torch.testing import assert_close
from training_tools import SMALL, experiment, facts, finish, start, weights

from sominfer.cli import main

pytestmark = pytest.mark.slow

CPU = ("--accelerator", "cpu")


@pytest.fixture(autouse=True)
def loopback(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("MASTER_PORT", port)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    return port


def assert_matches_one_rank(file):
    assert main(["train", file, *CPU, "--out", "one"]) == 0
    assert_close(weights("two"), weights("one"), atol=2e-5, rtol=1e-4)
    assert len(facts("two")["history"]) == 4
    for two, one in zip(facts("two")["history"], facts("one")["history"], strict=True):
        assert two.pop("phase") == one.pop("phase")
        assert two == pytest.approx(one, rel=1e-5)
        assert two["validation_rows"] == 5


def listening_addresses(process):
    """Each address and port on which it, or a process that it started, listens before it ends."""
    found, parent, deadline = set(), psutil.Process(process.pid), time.monotonic() + 300
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(psutil.Error):
            for one in (parent, *parent.children(recursive=True)):
                found |= {c.laddr for c in one.net_connections("tcp") if c.status == "LISTEN"}
        time.sleep(0.1)
    return found


def test_two_ranks_match_one_for_bin_and_listen_on_loopback_alone(study, tmp_path, monkeypatch):
    for name in ("MASTER_ADDR", "MASTER_PORT", "GLOO_SOCKET_IFNAME"):
        monkeypatch.delenv(name)
    # The summaries and the covariate take the linear path.
    model = SMALL | {"encoder": "training_tools:Summarising", "wide_covariates": True}
    file = experiment(tmp_path, study, model=model)
    command = ("-m", "sominfer", "train", file, *CPU, "--accumulate", 2, "--out", "two")
    process = start(*command, SOMINFER_DEVICES="2")
    addresses = listening_addresses(process)
    statuses, output = finish(process)
    assert statuses == [0] and output.count("Saved two") == 1, output
    assert len(addresses) >= 3  # where the ranks meet, and one for each
    assert {address.ip for address in addresses} == {"127.0.0.1"}
    assert [log.name for log in Path("two.run").glob("version_*")] == ["version_0"]
    assert_matches_one_rank(file)


def test_two_torchrun_nodes_match_one_rank_for_cbin_with_tggm(study, tmp_path, loopback):
    model = SMALL | {"factor": "tggm", "hidden": [6, 4]}
    file = experiment(tmp_path, study, model=model, cbin={"warmup_epochs": 1, "inner_steps": 2})
    torchrun = ("-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1")
    meeting = ("--master-addr=127.0.0.1", f"--master-port={loopback}")
    command = ("-m", "sominfer", "train", file, *CPU, "--num-nodes", 2, "--out", "two")
    agents = [start(*torchrun, *meeting, f"--node-rank={node}", *command) for node in (0, 1)]
    statuses, output = finish(*agents)
    assert statuses == [0, 0], output
    assert_matches_one_rank(file)


def test_srun_tasks_stop_together_when_one_is_warned_and_one_rank_resumes(study, tmp_path):
    """Its encoder skips an absent modality, and each epoch has a step with no row for rank 1."""
    settings = {"epochs": 4, "batch_rows": 17}
    model = SMALL | {"encoder": "training_tools:Means"}
    file = experiment(tmp_path, study, model=model, training=settings)
    job = {"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2", "SLURM_NTASKS_PER_NODE": "2"}
    command = ("train", file, *CPU, "--devices", 2, "--out", "two")
    tasks = [
        start(
            *command,
            signalled=("SIGUSR1", 5, 1),
            **job | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank, "SLURM_NODEID": "0"},
        )
        for rank in "01"
    ]
    statuses, output = finish(*tasks)
    assert statuses == [143, 143], output
    assert main(["train", file, *CPU, "--out", "two"]) == 0
    assert_matches_one_rank(file)


def test_the_gpu_command_runs_on_a_cpu_with_only_torch_lightning_and_numpy():
    absent = ("pandas", "pydantic", "zarr", "sklearn", "safetensors", "ruamel", "dask")
    file = Path(__file__).parents[2] / "benchmarks/gpu.py"
    script = f"""
import sys
sys.modules.update(dict.fromkeys({absent}))
sys.path.insert(0, {str(file.parent)!r})
import gpu
gpu.torch.cuda.is_available = lambda: False
sys.exit(gpu.main([]) or gpu.main(["--device", "cpu"]))
"""
    statuses, output = finish(start("-c", script))
    assert statuses == [0], output
    assert "Skipped: torch sees no CUDA device." in output and output.count("passed ") == 4
