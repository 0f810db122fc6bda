"""A farm's answers to what its hub sends outside a run."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from leafcoop.data.labels import Labels
from leafcoop.data.lists import ColumnNames
from leafcoop.errors import LeafcoopError
from leafcoop.network.delivery import Bulletin, Delivery
from leafcoop.network.farm.background import in_background
from leafcoop.network.farm.home import FarmHome
from leafcoop.network.farm.installing import install, received
from leafcoop.network.messages import MAX_OFFER, Answer, parsed
from leafcoop.network.transport import HubDown

_BULLETIN = "bulletin.json"
_MAX_CARD = 2_000_000


def latest_bulletin(home: Path) -> Bulletin:
    with suppress(LeafcoopError):
        return Bulletin.read(home / _BULLETIN, "")
    return Bulletin()


@dataclass
class Deliveries:
    home: FarmHome
    photos: Path
    spellings: Labels
    columns: ColumnNames
    tell: Callable[[str], None]
    _installing: tuple[Delivery, Future[None]] | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._installing and not self._installing[1].done())

    @property
    def awaits_the_hub(self) -> bool:
        """It has not yet said how an installation went."""
        return self._installing is not None

    def forget(self) -> None:
        """A run's result has replaced whatever was installed."""
        self._installing = None

    def on_model(self, body: bytes) -> Answer:
        """Installing goes on in the background, while the hub keeps asking."""
        if self.is_busy:
            return Answer(status="preparing")
        line, _, arrays = body.partition(b"\n")
        delivery, earlier = parsed(Delivery, line, "model", _MAX_CARD), self._installing
        self._installing = None
        if earlier and earlier[0] == delivery and not isinstance(earlier[1].exception(), HubDown):
            earlier[1].result()
            return Answer(status="done")
        if (model := received(self.home.path, delivery, arrays)) is None:
            return Answer(status="restarted", cause="It lacks the model's arrays.")
        given = self.photos, self.spellings, self.columns, self.tell
        self._installing = (
            delivery,
            in_background(lambda: install(self.home, model, delivery.standing, *given)),
        )
        return Answer(status="preparing")

    def on_news(self, body: bytes) -> None:
        bulletin, before = parsed(Bulletin, body, "news", MAX_OFFER), latest_bulletin(self.home.path)
        known = self.home.peers()
        keys = {name: each for name, each in bulletin.keys.items() if name in known}
        self.home.pin(
            {n: each[-1] for n, each in keys.items()}, {n: each[:-1] for n, each in keys.items()}, self.tell
        )
        if added := [name for name in bulletin.added if name not in before.added]:
            self.tell(
                f"The hub's list has new classes: {', '.join(added)}. If you have photos of one, put them "
                "in a folder of that name, and the next run will use them."
            )
        self.note_gone(bulletin.gone)
        bulletin.write(self.home.path / _BULLETIN)

    def note_gone(self, gone: tuple[str, ...]) -> None:
        before = latest_bulletin(self.home.path)
        if new := [name for name in gone if name not in before.gone]:
            self.tell(
                f"The hub says that {', '.join(new)} left or was revoked. Tell the others if that is untrue."
            )
            before.model_copy(update={"gone": (*before.gone, *new)[-1000:]}).write(self.home.path / _BULLETIN)
