"""Settings of the native libraries under numpy: the allocator, and the threads of BLAS."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_libraries = cache(ThreadpoolController)  # the search for them takes milliseconds
_limit = ExitStack()
_limit_lock = threading.Lock()
_limited_threads: set[int] = set()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """How a matrix product is rounded depends on the number of threads that share it.

    The limit is the whole process's, so it holds until the last thread has left this block.
    """
    with _limit_lock:
        if not _limited_threads:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _limited_threads.add(threading.get_ident())
    try:
        yield
    finally:
        with _limit_lock:
            _limited_threads.remove(threading.get_ident())
            if not _limited_threads:
                _limit.close()


@cache
def reuse_freed_memory() -> None:
    """Let this process keep up to 60 MiB that it has freed.

    glibc returns freed memory above twice the largest block freed so far (of 32 MiB at most). A
    loop over arrays of a megabyte then faults in fresh pages for each, which can double its time.
    This block is never touched, so it costs nothing, with any allocator.
    """
    bytes(30 * 2**20)
