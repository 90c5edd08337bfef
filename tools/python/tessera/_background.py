"""Long native calls run on a thread of their own.

Python handles signals only on its main thread, between its own instructions, so that one stays free to hear Ctrl-C.
CUDA's current device belongs to a thread too, and the caller's stays as it was.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
StopRequested = Callable[[], bool]


def interruptibly(work: Callable[[StopRequested], T]) -> T:
    """The result of `work`. On an interrupt it is asked to stop, and the interrupt goes on once it has."""
    stop = threading.Event()
    with ThreadPoolExecutor(1, "tessera") as thread:
        outcome = thread.submit(work, stop.is_set)
        try:
            outcome.exception()
        except BaseException:
            stop.set()
            outcome.result()  # a failure to save matters more than the interrupt
            raise
    return outcome.result()
