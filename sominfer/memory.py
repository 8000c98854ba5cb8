"""Keep the C allocator from handing working memory back to the system between operations."""

from functools import cache


@cache
def reuse_freed_memory() -> None:
    """Let this process keep up to 60 MiB that it has freed.

    glibc returns freed memory above twice the largest block freed so far (of 32 MiB at most). A
    loop over arrays of a megabyte then faults in fresh pages for each, which can double its time.
    This block is never touched, so it costs nothing, with any allocator.
    """
    bytes(30 * 2**20)
