"""The hub's commands."""

import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from leafcoop.api import Model, Training
from leafcoop.atomic import check_links, writes_in_out
from leafcoop.config import (
    DEFAULT_DEADLINE,
    DEFAULT_ENCODER,
    DEFAULT_INVITATION_DAYS,
    DEFAULT_WEEKS,
    Place,
    make_config,
    takes_settings,
)
from leafcoop.data.labels.editing import describe_class
from leafcoop.data.lists import ColumnNames
from leafcoop.domain_gap import run as gaps
from leafcoop.domain_gap.findings import Gap
from leafcoop.encoders.spec import find_encoder
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.federation.plan import encoder_for
from leafcoop.installation import require
from leafcoop.model.storage import check_destination
from leafcoop.network import transport
from leafcoop.network.departure import Departure
from leafcoop.network.documents import exclusive_lock
from leafcoop.network.hub import gap, training, trends
from leafcoop.network.hub.classes import add_class, drop_class
from leafcoop.network.hub.connections import FarmConnections, Tell
from leafcoop.network.hub.departures import check_publishing, departure_of, return_of
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.hub.kept_models import KeptModel, KeptModels
from leafcoop.network.hub.members import read_members
from leafcoop.network.hub.phones.alerts import keep_alerts
from leafcoop.network.hub.phones.page import HubPage, set_up_page, update_page
from leafcoop.network.hub.phones.serving import serve_page
from leafcoop.network.hub.publishing import Publisher, lacking_model
from leafcoop.network.hub.results import set_up_publishing
from leafcoop.network.hub.serving import CONNECTIONS_LOCK, between_runs
from leafcoop.network.hub.status import TRAIN_LOCK, HubStatus, status_of
from leafcoop.network.messages import MAX_DEADLINE
from leafcoop.records import Frozen
from leafcoop.scouting import run as scouting
from leafcoop.scouting.findings import Trends
from leafcoop.tasks import task_for

_SERVE_SECONDS = 20


class Published(Frozen):
    model: KeptModel
    delivered: tuple[str, ...]
    waiting: tuple[str, ...]
    """The farms that `hub serve` will give it to."""
    problems: tuple[Problem, ...]


def _silent(text: str) -> None:
    pass


class Hub:
    """A hub's folder. `serve` runs in one process or thread, and the rest may be called beside it."""

    def __init__(self, folder: Place) -> None:
        self._folder = HubFolder.open(Path(folder))

    @classmethod
    def init(
        cls,
        folder: Place,
        *,
        address: str,
        labels: Place,
        listen: str | None = None,
        cert: Place | None = None,
        key: Place | None = None,
        ca: Place | None = None,
    ) -> "Hub":
        own = [None if each is None else Path(each) for each in (cert, key, ca)]
        HubFolder.create(Path(folder), address, Path(labels), listen, *own)
        return cls(folder)

    def invite(
        self, name: str, *, out: Place, days: float = DEFAULT_INVITATION_DAYS, again: bool = False
    ) -> datetime:
        """Write an invitation, and return when it expires. `again` is for a farm on another computer."""
        check_links(Path(out))
        hub = self._folder
        name = hub.farm_named(name) if again else name
        return hub.invite(name, Path(out), days, return_of(hub, name) if again else None).expires

    def revoke(self, name: str) -> Departure:
        set_up_publishing(hub := self._folder)
        hub.revoke(name)
        return departure_of(hub, hub.farm_named(name))

    def add_class(
        self,
        name: str,
        *,
        spellings: Collection[str] = (),
        description: str | None = None,
        crop: str | None = None,
        mask: str | None = None,
    ) -> tuple[Problem, ...]:
        """Add a class to the list. `serve` tells the farms, and the next run learns it."""
        set_up_publishing(hub := self._folder)
        before, near = (
            hub.proposals(),
            get_close_matches(name.casefold(), map(str.casefold, hub.labels().names), 1, 0.9),
        )
        add_class(
            hub, name, [spellings] if isinstance(spellings, str) else spellings, description, crop, mask
        )
        asking = {farm for proposed in before.keys() - hub.proposals().keys() for farm in before[proposed]}
        message = (
            f"Only {''.join(asking)} has proposed it. Unless another farm has photos of it too, a run "
            "without noise shows the hub and every farm that farm's own sums of this class."
        )
        slip = "The list also has {!r}. If that is the same, undo this by `leafcoop hub drop-class`."
        problems = [Problem("likely_same", slip.format(each)) for each in near]
        return (*problems, *([Problem("sole_class", message)] if len(asking) == 1 else ()))

    def describe_class(self, name: str, description: str) -> None:
        """Replace a class's description, for the next run. Each line is one phrasing."""
        describe_class(self._folder.path / "labels.toml", name, description)

    def drop_class(self, name: str) -> None:
        """Take a class off the list from the next run on, or decline a proposed one."""
        drop_class(self._folder, name)

    def publish(self, model: Place, *, deadline: float = DEFAULT_DEADLINE, tell: Tell = _silent) -> Published:
        """Give the farms a model, by its folder or its run. An earlier one makes it a rollback."""
        hub, kept = self._folder, KeptModels(self._folder.path)
        with self._without_other_runs(deadline):
            chosen = kept.find(Path(model))
            problems = check_publishing(hub, chosen)
            if not chosen.published:
                kept.publish(chosen.run)
            problems = [*problems, *update_page(hub.path)]
            publisher, began = Publisher(hub, tell, deadline), time.monotonic()
            # If `serve` is busy with a slow farm, it delivers this next.
            with suppress(Timeout), FileLock(hub.path / CONNECTIONS_LOCK, timeout=deadline):
                while publisher.deliver() and time.monotonic() - began < deadline:
                    time.sleep(min(10, 0.2 + (time.monotonic() - began) / 10))
        waiting = lacking_model(hub)
        return Published(
            model=chosen.model_copy(update={"published": True, "was_published": True}),
            delivered=tuple(name for name in hub.roster() if name not in waiting),
            waiting=tuple(sorted(waiting)),
            problems=tuple(problems),
        )

    def page(
        self,
        *,
        url: str | None = None,
        listen: str | None = None,
        cert: Place | None = None,
        key: Place | None = None,
        no_cert: bool = False,
        advice: Place | None = None,
        words: Place | None = None,
        learning: bool | None = None,
    ) -> HubPage:
        """Have `serve` serve the phone page, with the published model. What is not given stays as it was."""
        given: dict[str, object] = {"url": url, "listen": listen, "cert": cert, "key": key}
        given |= {"advice": advice, "words": words, "learning": learning}
        set_up_publishing(self._folder)
        if no_cert and (cert or key):
            raise LeafcoopError("--no-cert and --cert ask for different things. Give one of them.")
        given = {name: each for name, each in given.items() if each is not None}
        return set_up_page(self._folder.path, given | ({"cert": None, "key": None} if no_cert else {}))

    def serve(self, *, tell: Tell = _silent, stop: threading.Event | None = None) -> None:
        """Let farms connect until `stop` is set."""
        require("flwr")
        stop = stop or threading.Event()
        set_up_publishing(self._folder)
        with transport.run_hub(self._folder) as restart_if_dead:
            tell(f"Serving on {self._folder.settings.listen}. Farms dial {self._folder.settings.address}.")
            for work in (between_runs, serve_page):
                threading.Thread(target=work, args=(self._folder, tell, stop), daemon=True).start()
            while not stop.wait(1):
                restart_if_dead()

    @takes_settings
    @writes_in_out
    def train(
        self,
        *,
        out: Place,
        farms: int | None = None,
        only: Collection[str] = (),
        deadline: float = DEFAULT_DEADLINE,
        restart: bool = False,
        hold: bool = False,
        phones: bool = True,
        tell: Tell = _silent,
        **settings: Any,
    ) -> Training:
        """Train with the connected farms, or resume an unfinished run. The rest are `leafcoop.train`'s.

        With `hold` the model is only a candidate, which the farms compare with the published one.
        """
        config = make_config(**settings)
        hub = self._folder
        if unknown := set(only) - hub.roster().keys():
            raise LeafcoopError(f"--only {min(unknown)}: the enrolled farms are {', '.join(hub.roster())}.")
        named = set(only) or set(hub.roster())
        expected = len(named - set(read_members(hub.path).offices)) if farms is None else farms
        if only and expected > len(set(only)):
            raise LeafcoopError(f"--farms {farms} is more than --only names.")
        training.check_method(config.method)
        _check_encoder(config.encoder)
        recipe = config.method.for_farms(config.recipe, dict.fromkeys(hub.farm_records()))
        config = config.model_copy(update={"recipe": recipe})
        if expected < 1:
            raise LeafcoopError(
                "There are no farms to train with. Invite some, and give --farms N to wait for them."
            )
        check_destination(Path(out))
        with self._exclusive_use(deadline):
            if not restart:
                training.check_resumable(hub)
            found = encoder_for(config, task_for(hub.labels()))
            run = training.open_run(hub, config, found, expected, restart, hold, phones, tell)
            with FarmConnections(hub, run, deadline, tell) as connections:
                model, findings, report = training.train(connections, farms, only, Path(out))
        reviewed = findings.review.problems if findings.review else ()
        return Training(Model(model), findings, report, (*run.record.problems, *findings.warnings, *reviewed))

    @writes_in_out
    def gap(
        self,
        test: str,
        *,
        out: Place | None = None,
        only: Collection[str] = (),
        alpha: float | None = None,
        encoder: Place = DEFAULT_ENCODER,
        epsilon: float | None = None,
        delta: float | None = None,
        colluders: int = 0,
        deadline: float = DEFAULT_DEADLINE,
        tell: Tell = _silent,
    ) -> Gap:
        """Measure the gap from the other farms to the farm `test`, which must opt in. See docs/gap.md."""
        config = make_config(epsilon=epsilon, delta=delta, colluders=colluders)
        _check_encoder(encoder)
        run = gap.open_run(self._folder, test, only, config, find_encoder(encoder))
        gaps.check_alpha(alpha)
        with self._exclusive_use(deadline), FarmConnections(self._folder, run, deadline, tell) as connections:
            return gaps.save(gap.measure(connections, alpha), out)

    @writes_in_out
    def trends(
        self,
        *,
        out: Place | None = None,
        weeks: int = DEFAULT_WEEKS,
        until: str | None = None,
        only: Collection[str] = (),
        labelled: Place | Iterable[Place] | None = None,
        labels: Place | None = None,
        phones: bool = True,
        epsilon: float | None = None,
        delta: float | None = None,
        colluders: int = 0,
        deadline: float = DEFAULT_DEADLINE,
        tell: Tell = _silent,
    ) -> Trends:
        """Add up the scouting counts of the farms that allow it, by area and week. See docs/trends.md."""
        config = make_config(epsilon=epsilon, delta=delta, colluders=colluders)
        hub, asked = self._folder, trends.weeks_asked(weeks, until)
        with self._exclusive_use(deadline):
            model = trends.published_classifier(hub)
            confusions, problems = scouting.known_confusions(model, None, labelled, labels, ColumnNames())
            run = trends.open_run(hub, model, asked, only, config)
            with FarmConnections(hub, run, deadline, tell) as connections:
                found = trends.count(connections, model, confusions, problems, phones)
            keep_alerts(hub.path, found)
            return scouting.save(found, out)

    def status(self) -> HubStatus:
        return status_of(self._folder)

    @contextmanager
    def _without_other_runs(self, deadline: float) -> Iterator[None]:
        if not 1 <= deadline <= MAX_DEADLINE:
            raise LeafcoopError(f"--deadline {deadline:g}: give from 1 to {MAX_DEADLINE} seconds.")
        path = self._folder.path
        running = (
            f"`leafcoop hub train`, `hub gap`, `hub trends` or `hub publish` is already running for {path}."
        )
        with exclusive_lock(path / TRAIN_LOCK, running):
            set_up_publishing(self._folder)
            yield

    @contextmanager
    def _exclusive_use(self, deadline: float) -> Iterator[None]:
        """Lock out deliveries too: a farm takes part in one run at a time."""
        delivering = "The hub is still handing out the last model. Try again later."
        with self._without_other_runs(deadline):
            self._await_serve()
            with exclusive_lock(self._folder.path / CONNECTIONS_LOCK, delivering, deadline):
                yield

    def _await_serve(self) -> None:
        """`serve` may have been started a moment ago."""
        for _ in range(_SERVE_SECONDS):
            with suppress(transport.HubDown):
                transport.online(self._folder)
                return
            time.sleep(1)
        raise LeafcoopError(f"The hub is not serving. Start `leafcoop hub serve {self._folder.path}` first.")


def _check_encoder(encoder: object) -> None:
    if callable(encoder):
        raise LeafcoopError("The hub sends farms no code. Give `encoder` as a name or a folder.")
