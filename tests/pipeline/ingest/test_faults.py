"""Real processes, made to die or wait at a chosen file operation by Python's audit hook."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
from cohort_files import write_edf
from ingest_tools import contents, recordings
from threadpoolctl import threadpool_limits

import sominfer as si
from sominfer.cli import main
from sominfer.pipeline.store.read import FeatureStore

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("worker_processes")]

HOOK = """
import glob, os, signal, sys, time
seen = 0
def hook(event, args):
    global seen
    if event == {event!r} and str(args[{argument}]).endswith({name!r}):
        seen += 1
        {action}
sys.addaudithook(hook)
"""
# The driver moves a recording into the store while the worker goes on, and may lag behind it.
KILL_ONCE_ONE_IS_STORED = """
        while seen == 3 and not glob.glob('store/n?'): time.sleep(.01)
        if seen == 3: os.killpg(0, 9)"""
LOG_THE_TASK_OR_DIE = """
        from distributed import get_worker  # which raises outside a Dask worker
        task = get_worker().get_current_task()
        with open('reads', 'a') as log: print(args[0], task, 'torch' in sys.modules, file=log)
        if str(args[0]).endswith('r50.edf'): os.kill(os.getpid(), 9)"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = recordings(tmp_path_factory.mktemp("edf"), 6)
    write_edf(folder / "n6.edf", seed=6, seconds=600)
    return folder


@pytest.fixture(scope="module")
def undisturbed(source, tmp_path_factory):
    return contents(si.ingest(source, out=tmp_path_factory.mktemp("calm") / "store").store)


def start(source, folder, workers, event="", name="", action="pass", **options):
    argument = int(event == "os.rename")
    hook = HOOK.format(event=event, argument=argument, name=name, action=action)
    (folder / "sitecustomize.py").write_text(hook)
    paths = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    flags = [f"--workers={workers}"] if workers else []
    return subprocess.Popen(
        [sys.executable, "-m", "sominfer", "ingest", source, "--out=store", *flags],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": paths, "PYTHONDONTWRITEBYTECODE": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        **options,
    )


def finish(process):
    said = process.communicate(timeout=300)[0]
    assert "Traceback" not in said
    return process.returncode, said


def wait_for(file):
    deadline = time.monotonic() + 120
    while not (file.exists() and file.read_bytes()):
        assert time.monotonic() < deadline, f"{file} never came"
        time.sleep(0.05)


def assert_whole_then_completed(source, store, undisturbed):
    stored = [folder.name for folder in store.glob("n?")]
    assert 0 < len(stored) < 7
    found = {key: value for key, value in contents(store).items() if key[:2] in stored}
    assert found == {key: value for key, value in undisturbed.items() if key[:2] in stored}
    with pytest.raises(si.SominferError, match="interrupted"):
        FeatureStore(store)
    assert si.ingest(source, out=store).reused == sorted(stored)
    assert contents(store) == undisturbed


def test_a_worker_killed_while_it_writes_costs_nothing(source, undisturbed, tmp_path):
    once = "if seen == 2 and not os.path.exists('died'): os.mkdir('died'); os.kill(os.getpid(), 9)"
    assert finish(start(source, tmp_path, 2, "open", "ecg/c.0.0", once))[0] == 0
    assert (tmp_path / "died").exists()
    assert contents(tmp_path / "store") == undisturbed


def test_a_file_that_kills_its_worker_is_set_aside_each_time(source, tmp_path):
    for counts in ("6 new, 0 reused", "0 new, 6 reused"):  # then it is the only file to read
        run = start(source, tmp_path, None, "open", "n2.edf", "os.kill(os.getpid(), 9)")
        status, said = finish(run)
        assert status == 1 and "n2.edf: the worker died" in said and counts in said
        assert FeatureStore(tmp_path / "store").ids == ["n0", "n1", "n3", "n4", "n5", "n6"]


def test_short_records_share_dask_tasks_and_a_killer_among_them_costs_only_itself(source, tmp_path):
    (tmp_path / "edf").mkdir()
    for number in range(128):
        os.link(source / "n0.edf", tmp_path / f"edf/r{number}.edf")
    status, said = finish(start("edf", tmp_path, None, "open", ".edf", LOG_THE_TASK_OR_DIE))
    assert status == 1 and "r50.edf: the worker died" in said and "127 new" in said
    reads = [line.split() for line in (tmp_path / "reads").read_text().splitlines()]
    files_of_task = defaultdict(set)
    for file, task, has_torch in reads:
        files_of_task[task].add(Path(file).name)
        assert has_torch == "False"
    assert len(set.union(*files_of_task.values())) == 128
    assert max(map(len, files_of_task.values())) == 2


def test_the_only_recording_is_read_in_the_commands_own_process(source, tmp_path):
    note = "open('reader', 'w').write(str(os.getpid()))"
    run = start(source / "n0.edf", tmp_path, None, "open", "ecg/c.0.0", note)
    assert finish(run)[0] == 0
    assert (tmp_path / "reader").read_text() == str(run.pid)


def test_a_store_is_the_same_bytes_whatever_the_threads_of_blas(source, undisturbed, tmp_path):
    for threads in (1, 2):
        with threadpool_limits(threads):
            store = si.ingest(source / "n6.edf", out=tmp_path / f"store{threads}").store
        assert contents(store / "n6").items() == {
            (name.removeprefix("n6/"), content)
            for name, content in undisturbed.items()
            if name.startswith("n6/")
        }


@pytest.mark.parametrize(
    ("workers", "event", "name", "action"),
    [
        (1, "open", "ecg/c.0.0", KILL_ONCE_ONE_IS_STORED),
        (2, "os.rename", tuple(f"store/n{n}" for n in range(7)), "if seen == 3: os.killpg(0, 9)"),
    ],
    ids=["in a write", "in a rename"],
)
def test_a_killed_run_leaves_every_recording_whole(
    source, undisturbed, tmp_path, workers, event, name, action
):
    assert finish(start(source, tmp_path, workers, event, name, action))[0] == -9
    assert_whole_then_completed(source, tmp_path / "store", undisturbed)


def test_a_disk_that_fills_within_a_chunk_leaves_every_recording_whole(
    source, undisturbed, tmp_path
):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    status, said = finish(start(source, tmp_path, 1, preexec_fn=limit))
    assert status == 2 and "Check the free space" in said
    assert_whole_then_completed(source, tmp_path / "store", undisturbed)


def test_a_second_ingest_is_refused_while_the_first_runs(source, undisturbed, tmp_path, capsys):
    pause = "open('paused', 'w').write('1')\n        while not os.path.exists('go'): time.sleep(.1)"
    first = start(source, tmp_path, 1, "os.rename", "store/n3", pause)
    try:
        wait_for(tmp_path / "paused")
        assert main(["ingest", str(source), "--out", str(tmp_path / "store")]) == 2
    finally:
        (tmp_path / "go").touch()
    assert "another ingest is writing" in capsys.readouterr().err
    assert finish(first)[0] == 0
    assert contents(tmp_path / "store") == undisturbed


@pytest.mark.parametrize(
    ("kill", "number", "status"), [(os.kill, signal.SIGKILL, -9), (os.killpg, signal.SIGINT, 130)]
)
def test_busy_workers_end_with_the_driver(source, tmp_path, kill, number, status):
    hang = "open('busy', 'w').write('1'); time.sleep(400)"
    # A shell starts its background jobs with Ctrl-C ignored, and children inherit that.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    driver = start(source, tmp_path, 1, "open", "ecg/c.0.0", hang, preexec_fn=heed)
    wait_for(tmp_path / "busy")
    kill(driver.pid, number)
    assert finish(driver)[0] == status  # its output ends only when no worker holds it open


def test_workers_import_neither_the_users_script_nor_their_modules(source, tmp_path):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/unguarded.py").write_text(
        f"import sominfer as si\nprint(len(si.ingest({str(source)!r}, 'store', workers=2).new))"
    )
    for name in ("pipeline", "numpy"):
        (tmp_path / f"{name}.py").write_text("open('imported', 'w')")
    command = [sys.executable, "scripts/unguarded.py"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "7\n"
    assert not (tmp_path / "imported").exists()


def test_a_real_scheduler_with_two_workers_gives_the_local_store(source, undisturbed, tmp_path):
    file = tmp_path / "scheduler.json"
    loopback = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    with ExitStack() as stack:

        def dask(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, *loopback]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)

        dask("scheduler", "--port=0", f"--scheduler-file={file}")
        wait_for(file)
        address = json.loads(file.read_text())["address"]
        for _ in range(2):
            dask("worker", address, "--nthreads=1", "--no-nanny")
        from distributed import Client

        with Client(address) as client:
            client.wait_for_workers(2, timeout=120)
            arguments = ["ingest", str(source), "--out", str(tmp_path / "store")]
            assert main([*arguments, "--scheduler", address]) == 0
            done = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(done.values()) == 7 and min(done.values()) > 0
    assert contents(tmp_path / "store") == undisturbed
