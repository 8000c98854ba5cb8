"""The runner, on a cluster of two workers on this machine."""

import os
import sys
import time
from functools import partial

import psutil
import pytest
from distributed import Client, Security

from sominfer.errors import SominferError
from sominfer.parallel.clusters import local_client
from sominfer.parallel.tasks import run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("parallel")]


@pytest.fixture(scope="module")
def client():
    before = dict(os.environ), sys.modules["__main__"].__spec__
    with local_client(2, gpus=["3", "5"]) as client:
        workers = list(client.run(os.getpid).values())
        yield client
    os.environ["PYTEST_CURRENT_TEST"] = before[0]["PYTEST_CURRENT_TEST"]
    assert (dict(os.environ), sys.modules["__main__"].__spec__) == before
    assert not any(map(psutil.pid_exists, workers))


def test_two_tasks_run_at_once_and_each_sees_a_gpu_of_its_own(client, tmp_path):
    def meet(name):
        (tmp_path / name).touch()
        deadline = time.monotonic() + 60
        while len(list(tmp_path.iterdir())) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        return os.environ["CUDA_VISIBLE_DEVICES"]

    assert sorted(gpu for _, gpu in run(client, meet, [["a"], ["b"]])) == ["3", "5"]


def test_it_listens_on_loopback_alone(client):
    def listening():
        import psutil

        sockets = psutil.Process().net_connections()
        return {one.laddr.ip for one in sockets if one.status == "LISTEN"}

    assert set.union(listening(), *client.run(listening).values()) == {"127.0.0.1"}


def test_a_client_without_its_key_is_refused(client):
    with pytest.raises(OSError):
        Client(client.scheduler.address, security=Security.temporary(), timeout=1)


def test_an_error_is_raised_after_the_results_before_it(client):
    def refuse_three(number):
        if number == 3:
            raise SominferError("three")
        return -number

    results = []
    with pytest.raises(SominferError, match="three"):
        for result in run(client, refuse_three, [[1, 2, 3, 4]]):
            results.append(result)
    assert results == [(1, -1), (2, -2)]


def test_a_worker_keeps_one_copy_of_what_its_tasks_share(client):
    def count(seen, number):
        seen.append(number)
        return len(seen)

    counts = dict(run(client, partial(count, []), [[number] for number in range(6)]))
    assert max(counts.values()) >= 3
