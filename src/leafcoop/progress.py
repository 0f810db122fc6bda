"""Progress bars, and what a run says as it goes, on standard error. Silent outside `show_progress()`."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from leafcoop.errors import Problem, plain

T = TypeVar("T")

_told: ContextVar[set[str] | None] = ContextVar("told", default=None)
"""The problems that were announced so far. None while nothing is shown."""


@contextmanager
def show_progress(show: bool = True) -> Iterator[None]:
    token = _told.set(set() if show else None)
    try:
        yield
    finally:
        _told.reset(token)


def inform(text: str) -> None:
    if _told.get() is not None:
        print(plain(text), file=sys.stderr)


def announce(problems: list[Problem], heading: str = "Warning: ") -> list[Problem]:
    """Say now what cannot wait for the end of the run. Returns `problems`, for the run's result."""
    if (told := _told.get()) is not None:
        for problem in untold(problems):
            inform(heading + problem.message)
        told.update(problem.message for problem in problems)
    return problems


def untold(problems: Iterable[Problem]) -> list[Problem]:
    return [problem for problem in problems if problem.message not in (_told.get() or ())]


def track(items: Iterable[T], description: str, total: int) -> Iterator[T]:
    if _told.get() is None or total == 0:
        yield from items
        return
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        redirect_stdout=False,
        refresh_per_second=2,
    ) as bar:
        yield from bar.track(items, total=total, description=description)
