"""What a run says of its phones."""

from typing import Literal

from pydantic import Field

from leafcoop.config import MAX_PHONES
from leafcoop.privacy.statement import Statement
from leafcoop.records import Frozen

LeftOut = Literal["noise", "run", "chosen", "nonsense"]

_WHY: dict[LeftOut, str] = {
    "noise": "Phones were left out: their uploads have no noise, so they cannot have this run's guarantee.",
    "run": "Phones were left out: they join only masked runs of oneshot on classes, with no old release.",
    "chosen": "Phones were left out, by --no-phones.",
    "nonsense": "Phones were left out: with their uploads, the sums were such as no photos give.",
}


class PhoneUse(Frozen):
    summed: int = Field(default=0, ge=0, le=MAX_PHONES)
    least: int = Field(default=0, ge=0, le=MAX_PHONES)
    """The fewest that one of those phones asks to change a sum with."""
    left_out: LeftOut | None = None

    @property
    def summary(self) -> str:
        if self.left_out:
            return _WHY[self.left_out]
        if not self.summed:
            return "No phone's upload was in the sums."
        phones = f"{self.summed} phones" if self.summed > 1 else "1 phone"
        return f"The sums hold the uploads of {phones}, without noise."


def with_phones(statement: Statement, use: PhoneUse | None) -> Statement:
    if use is None:
        return statement
    if not use.summed:
        return statement.model_copy(update={"guarantee": (*statement.guarantee, use.summary)})
    among = f"only {use.least} or more phones at a time" if use.least > 1 else "even for one phone alone"
    guarantee = (
        f"{use.summary} No score is of the phones' photos. By comparing runs, the hub can work out "
        f"the phones' own total, and what changed in it. Uploads are added or replaced {among}. A phone "
        "that is revoked, or whose sponsor comes or goes, can show alone. So can a class in which only one "
        "phone has changed."
    )
    trust = (
        "A phone trusts whoever serves its page, which supplies its code, and that its sponsor is not in "
        "league with the hub."
    )
    changes = {"guarantee": (*statement.guarantee, guarantee), "trust": (*statement.trust, trust)}
    return statement.model_copy(update=changes)
