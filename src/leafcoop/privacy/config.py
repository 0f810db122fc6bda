"""The privacy settings that a run offers, and the limits that a farm sets on them."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from leafcoop.config import DEFAULT_DELTA, MIN_COHORT, IfGone, Noise, OnChange, Unit
from leafcoop.privacy.cohorts import FEWEST_REMAINING, Terms
from leafcoop.privacy.secure_aggregation import MAX_COHORT, MAX_COMPLETE, Refused
from leafcoop.privacy.secure_aggregation.neighbours import TOLERATED


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class PrivacyConfig(_Frozen):
    masked: bool
    """Whether uploads go through secure aggregation."""
    quorum: int = Field(ge=1)
    """No sum is made over fewer farms."""
    colluders: int = Field(default=0, ge=0)
    """How many farms may collude with the hub. Their noise is not counted on."""
    noise: Noise | None = None
    one_computer: bool = False
    """All the photos are on the hub's computer, so there is nothing to hide from it."""

    @model_validator(mode="after")
    def _someone_is_honest(self) -> Self:
        if self.colluders >= self.quorum:
            raise ValueError(f"--colluders must be less than the quorum, which is {self.quorum}")
        return self

    @property
    def unit(self) -> Unit | None:
        return self.noise.unit if self.noise else None

    def threshold(self, invited: int, newcomers: int = 0) -> int:
        """The quorum, raised until any two quorums of the invited farms share an honest one.

        It must be another than the `newcomers`, whose ledgers may know nothing of the earlier sums.
        """
        majority = newcomers + (invited - newcomers + self.colluders) // 2 + 1
        return (
            max(self.quorum, min(majority, invited) if newcomers else majority)
            if self.masked
            else self.quorum
        )

    def enough(self, invited: int, newcomers: int = 0) -> int:
        """How many of the invited farms can be relied on to finish a sum."""
        is_sparse = self.masked and invited > MAX_COMPLETE
        return max(self.threshold(invited, newcomers), invited - invited // TOLERATED if is_sparse else 0)

    def honest(self, invited: int) -> int:
        """The fewest farms whose noise is sure to be in whatever the hub gets to see."""
        return self.threshold(invited) - self.colluders if self.masked or self.one_computer else 1


class PrivacyLimits(_Frozen):
    """What a networked farm agrees to."""

    budget: float | None = Field(
        default=None,
        gt=0,
        le=1000,
        examples=[8],
        description="lifetime epsilon. With one, runs without noise are refused. Default: none",
    )
    unit: Unit = Field(default="photo", description='what the budget protects: "photo" or "farm"')
    delta: float = Field(default=DEFAULT_DELTA, ge=1e-12, le=0.01, description="the budget's delta")
    min_cohort: int = Field(
        default=MIN_COHORT, ge=1, le=MAX_COHORT, description="the fewest farms in any sum"
    )
    colluders: int = Field(
        default=0, ge=0, lt=MAX_COHORT, description="other farms that may be in league with the hub"
    )
    allow_unmasked: bool = Field(default=False, description="true lets the hub see this farm's own upload")
    allow_changed_cohort: bool = Field(
        default=False,
        examples=[True],
        description="true accepts any change of farms that the others allow; false refuses every one",
    )
    on_change: OnChange | None = Field(
        default=None,
        examples=["wait"],
        description='if a change of farms would show this farm\'s sums: "accept", "noise" or "wait"',
    )
    if_gone: IfGone | None = Field(
        default=None,
        examples=["wait"],
        description='"accept" lets the others go on if this farm is revoked, which shows its sums',
    )
    own_epsilon: float = Field(
        default=4, ge=0.1, le=50, description='of the noise that on_change = "noise" adds, in each run'
    )
    sponsor_only: bool = Field(
        default=False, description="true for a member with no photos of its own, which only sponsors phones"
    )

    @property
    def written_changed_cohort(self) -> bool | None:
        return self.allow_changed_cohort if "allow_changed_cohort" in self.model_fields_set else None

    @property
    def accepts_any_cohort(self) -> bool:
        return self.allow_changed_cohort and self.on_change != "wait"

    def terms(self, *, noised: bool) -> Terms:
        """In a run that is `noised`, no farm adds more."""
        choice = self.on_change or ("accept" if self.allow_changed_cohort else "wait")
        choice = "wait" if (noised or self.sponsor_only) and choice == "noise" else choice
        hidden = self.colluders + FEWEST_REMAINING
        return Terms(
            on_change=choice,
            if_gone=self.if_gone or ("accept" if choice == "accept" else "wait"),
            moves_with=max(self.min_cohort, hidden),
            remains_with=max(self.min_cohort if "min_cohort" in self.model_fields_set else 0, hidden),
            epsilon=self.own_epsilon if choice == "noise" else None,
            allow_changed_cohort=self.accepts_any_cohort
            or (False if self.written_changed_cohort is False else None),
            chose_to_wait="wait" in (self.on_change, self.if_gone),
            sponsor_only=self.sponsor_only,
        )

    def check(self, privacy: PrivacyConfig) -> None:
        if privacy.one_computer:
            raise Refused("These terms are for a run on one computer.")
        if not privacy.masked and not self.allow_unmasked:
            raise Refused("The run asks for unmasked uploads, and this farm's policy lacks allow_unmasked.")
        if privacy.quorum < self.min_cohort:
            raise Refused(
                f"The run allows a sum over {privacy.quorum}; this farm's min_cohort is {self.min_cohort}."
            )
        if privacy.colluders < self.colluders:
            raise Refused(f"This farm's policy asks for a run with --colluders {self.colluders} or more.")
