"""Work that goes on in the app's process, whatever becomes of the tab that asked for it."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from leafcoop.errors import LeafcoopError, printable
from leafcoop.progress import progress_in_lines, show_progress

_LINES = 200
_STOP_SECONDS = 30


@dataclass
class Job:
    error: str | None = None
    lines: deque[str] = field(default_factory=lambda: deque(maxlen=_LINES))
    stop: threading.Event = field(default_factory=threading.Event)
    ended: threading.Event = field(default_factory=threading.Event)
    can_stop: bool = False

    @property
    def state(self) -> Literal["running", "done", "failed"]:
        return "running" if not self.ended.is_set() else "failed" if self.error else "done"

    def tell(self, text: str) -> None:
        self.lines.append(printable(text))


class Jobs:
    """At most one of each name runs at a time."""

    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}
        self._lock = threading.Lock()

    def start(self, name: str, work: Callable[[Job], object], *, can_stop: bool = False) -> bool:
        """Whether it was started. One that `can_stop` watches its job's `stop`."""
        with self._lock:
            if self.is_running(name):
                return False
            self._jobs[name] = job = Job(can_stop=can_stop)
        threading.Thread(target=_run, args=(job, work), daemon=True).start()
        return True

    def is_running(self, name: str) -> bool:
        return name in self._jobs and self._jobs[name].state == "running"

    def shown(self, name: str) -> dict[str, object] | None:
        job = self._jobs.get(name)
        return {"state": job.state, "error": job.error, "lines": [*job.lines.copy()]} if job else None

    def stop(self, *names: str) -> None:
        """These, or all that can be stopped. Their child processes end in order."""
        jobs = [job for name, job in [*self._jobs.items()] if job.can_stop and (name in names or not names)]
        for job in jobs:
            job.stop.set()
        for job in jobs:
            job.ended.wait(_STOP_SECONDS)


def _run(job: Job, work: Callable[[Job], object]) -> None:
    try:
        with show_progress(), progress_in_lines(job.tell):
            work(job)
    except (LeafcoopError, OSError) as error:
        job.error = printable(str(error))
    except Exception as error:
        job.error = printable(f"leafcoop met a fault of its own: {error!r}")
        raise  # for its traceback in the terminal
    finally:
        job.ended.set()
