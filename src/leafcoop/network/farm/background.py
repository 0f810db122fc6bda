"""A farm's long work, which goes on while it answers its hub."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import TypeVar

from leafcoop.encoders.runtime import release_encoders

T = TypeVar("T")


def in_background(work: Callable[[], T]) -> Future[T]:
    """On a daemon thread, as an executor's would keep Ctrl-C waiting for up to an hour."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            result = work()
            release_encoders()  # most methods go on with the features alone
            future.set_result(result)
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
    return future
