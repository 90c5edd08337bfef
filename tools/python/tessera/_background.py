"""Long native calls run on a thread of their own.

Python handles signals only on its main thread, between its own instructions, so that one stays free to hear Ctrl-C.
CUDA's current device belongs to a thread too, and the caller's stays as it was.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")
StopRequested = Callable[[], bool]


def interruptibly(work: Callable[[StopRequested], T]) -> T:
    """The result of `work`. On an interrupt it is asked to stop, and the interrupt goes on once it has.

    The interpreter cannot end under native code, so it waits for `work`. That of a daemon is then asked to stop too.
    """
    stop, outcome, of_daemon = threading.Event(), Future[T](), threading.current_thread().daemon

    def run() -> None:
        try:
            outcome.set_result(work(lambda: stop.is_set() or (of_daemon and not threading.main_thread().is_alive())))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="tessera", daemon=False).start()
    try:
        outcome.exception()
    except BaseException:
        stop.set()
        outcome.result()  # a failure to save matters more than the interrupt
        raise
    return outcome.result()
