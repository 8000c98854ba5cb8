"""Call a function on many items, so that an item that kills its worker costs only itself."""

import pickle
import traceback
import uuid
import warnings
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

import cloudpickle

from sominfer.errors import SominferError

if TYPE_CHECKING:
    from distributed import Client, Future

Item = TypeVar("Item")
Result = TypeVar("Result")

SMALL_BYTES = 2**16

# A worker's tasks share one copy of the function, and so whatever it has cached.
_unpickle_once = lru_cache(maxsize=1)(pickle.loads)


def run(
    client: "Client | None", function: Callable[[Item], Result], batches: Sequence[Sequence[Item]]
) -> Generator[tuple[Item, Result | None]]:
    """Yield each item with its result, in any order. None means that it kills its worker.

    A batch is one task. The function is pickled once, so bind what the items share to it. What it
    raises is raised here. Without a client, it runs in this process.
    """
    if client is None:
        for batch in batches:
            for item in batch:
                yield item, function(item)
        return
    sent = _send(client, function)
    suspects = []
    with closing(_gather(client, sent, batches)) as results:
        for item, result in results:
            if result is None:
                suspects.append(item)
            else:
                yield item, result
    # Dask fails every task that a dead worker held. Alone, only the guilty item kills another.
    for item in suspects:
        yield from _gather(client, sent, [[item]])


def _send(client: "Client", function: object) -> "bytes | Future":
    """A large one goes as a task's result, which Dask can make again if its workers die.

    A small one goes with each task, since Dask favours the worker that holds a result.
    """
    import numpy as np

    content = cloudpickle.dumps(function)
    if len(content) <= SMALL_BYTES:
        return content
    # It may hold gigabytes, and Dask makes fewer copies of an array than of bytes.
    pickled = np.frombuffer(content, np.uint8)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(bytes, pickled, key=f"send-{uuid.uuid4().hex}")


def _gather(
    client: "Client", function: "bytes | Future", batches: Sequence[Sequence[Item]]
) -> Generator[tuple[Item, Result | None]]:
    from distributed import as_completed

    # As bytes, or Dask would search every field of every item for futures, which is slow.
    pickled = [cloudpickle.dumps(batch) for batch in batches]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        futures = client.map(_run_batch, pickled, function=function, key="sominfer", pure=False)
    running = dict(zip(futures, batches, strict=True))
    try:
        for future in as_completed(futures, loop=client.loop):
            batch = running.pop(future)
            for item, result in zip(batch, _results_of(future, len(batch)), strict=True):
                if isinstance(result, Exception):
                    raise result
                yield item, result
    finally:
        for future in running:
            future.release()


def _results_of(future: "Future", items: int) -> list[Any]:
    from distributed import KilledWorker

    try:
        return pickle.loads(future.result())
    except Exception as error:  # a task returns its own errors, so this one is the cluster's
        if isinstance(error, KilledWorker) and error.task == future.key:
            return [None] * items
        raise SominferError(
            f"The cluster failed: {error!r}. Check that the scheduler runs, and that it and its "
            "workers have this version of sominfer. Then run this again: finished work is kept."
        ) from None
    finally:
        future.release()


def _run_batch(batch: bytes, function: bytes) -> bytes:
    """The results, up to the first error."""
    call = _unpickle_once(function)
    results = []
    for item in pickle.loads(batch):
        try:
            results.append(call(item))
        except Exception as error:
            error.add_note(f"In the worker:\n{traceback.format_exc()}")
            results.append(error)
            break
    return cloudpickle.dumps(results)
