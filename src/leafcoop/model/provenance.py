"""Which run made a model, when, and with which farms."""

import secrets
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated

from pydantic import AwareDatetime, BaseModel, Field

RunId = Annotated[str, Field(pattern=r"^[0-9A-Za-z-]{1,64}$")]


class Provenance(BaseModel, frozen=True, extra="forbid"):
    run: RunId
    date: AwareDatetime
    members: tuple[str, ...]
    """The farms whose photos it learnt from."""

    @classmethod
    def now(cls, members: Iterable[str], run: str | None = None) -> "Provenance":
        date = datetime.now(UTC).replace(microsecond=0)
        return cls(run=run or new_run_id(), date=date, members=tuple(sorted(members)))

    def __str__(self) -> str:
        return f"run {self.run} of {self.date:%Y-%m-%d}"


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(4)}"
