"""The privacy statement that a model and its report carry."""

import math
from collections.abc import Collection

from pydantic import BaseModel

from leafcoop.config import DEFAULT_DELTA, MIN_COHORT, Unit
from leafcoop.methods import Method
from leafcoop.privacy.accounting import epsilon_of, exceeds
from leafcoop.privacy.cohorts import Groups, Membership, listed, refined
from leafcoop.privacy.config import PrivacyConfig


class Statement(BaseModel, frozen=True, extra="forbid"):
    """Without differential privacy, `unit`, `epsilon`, `delta` and `honest_farms` are None."""

    masked: bool
    farms: int
    unit: Unit | None = None
    epsilon: float | None = None
    delta: float | None = None
    honest_farms: int | None = None
    """How many farms' shares of the noise it takes to reach ε."""
    guarantee: tuple[str, ...]
    trust: tuple[str, ...]
    """Who must be trusted, and for what."""


_NO_NOISE = "No noise was added, so there is no formal guarantee."
_HOLDS_SUMS = (
    f"{_NO_NOISE} The model holds exact sums, which can show whether a given photo was used, and give away "
    "the features of a class with few photos."
)
NO_PHOTOS = Statement(
    masked=False,
    farms=0,
    guarantee=("This model has only the classes' descriptions. No photo was used.",),
    trust=(),
)


def personal_statement(shared: Statement, farm: str) -> Statement:
    return Statement(
        masked=shared.masked,
        farms=shared.farms,
        guarantee=(f"This personal model learnt from {farm}'s photos without noise, and can expose them.",),
        trust=(f"Whoever holds it must be trusted by {farm}.",),
    )


def with_sketch(statement: Statement) -> Statement:
    """For a model that keeps a sketch. Exports carry these words too."""
    sketch = (
        "The model's folder also holds a sketch of all the farms' photographs. With it, whoever has a "
        "photograph's files can test whether it was used, under which class and at how many farms. An "
        "exported model has no sketch."
    )
    return statement.model_copy(update={"guarantee": (*statement.guarantee, sketch)})


def with_mean_features(statement: Statement, of_groups: bool = True) -> Statement:
    """For a segmenter that can tell an unfamiliar picture. It keeps no sums."""
    groups = ", and of any group of them that looks unlike the rest, which may be one farm's"
    said = f"A segmenter and its export keep the mean features of the photos{groups if of_groups else ''}."
    no_sums = f"{_NO_NOISE} The model keeps no sums, but may show whether a given photo was used."
    earlier = (no_sums if each == _HOLDS_SUMS else each for each in statement.guarantee)
    return statement.model_copy(update={"guarantee": (*earlier, said)})


def with_changes(statement: Statement, membership: Membership, summed: Groups) -> Statement:
    """For a networked run without noise. `summed` are the groups that its own sums make."""
    groups, said = refined(membership.groups, map(membership.exact, summed)), []
    if len(groups) > 1:
        alone = [group[0] for group in groups if len(group) == 1]
        shown = [f"{listed(alone)}, {'each ' if alone[1:] else ''}alone"] if alone else []
        shown += [f"{listed(group)} together" for group in groups if 1 < len(group) < MIN_COHORT]
        if larger := [len(group) for group in groups if len(group) >= MIN_COHORT]:
            shown.append(f"{'other ' if shown else ''}groups of at least {min(larger)} farms")
        said.append(
            "The farms have changed between sums without noise. By subtracting one total from another, the "
            f"hub, or whoever holds the earlier models too, can work out the sums of "
            f"{'; and of '.join(shown)}. "
            "That is exact if the other farms' photos have not changed. A farm in such a group can also "
            "subtract its own."
        )
    members = {name for group in summed for name in group}
    if offices := {name for name in members & membership.terms.keys() if membership.terms[name].sponsor_only}:
        said.append(
            f"{listed(offices)} only sponsored phones, with no photos that would hide another farm's."
        )
    for name in sorted(members - offices - membership.exact(members)):
        said.append(
            f"{name} added noise of its own, at ε = {membership.terms[name].epsilon:g} and "
            f"δ = {DEFAULT_DELTA:g} for each photo in this run. Its photos are not in the scores."
        )
    trust = (
        "A hub that falsely says that a farm has gone, or has a new key, may work out that farm's sums. The "
        "other farms are told whenever it says either."
    )
    changes = {"guarantee": (*statement.guarantee, *said), "trust": (*statement.trust, trust)}
    return statement.model_copy(update=changes)


def with_sole_classes(statement: Statement, classes: Collection[str]) -> Statement:
    said = f"One farm alone has photos of {listed(classes)}, so each such class's sum is that farm's own."
    return statement.model_copy(update={"guarantee": (*statement.guarantee, said)}) if classes else statement


_UNITS = {
    "photo": "any one photo file, and for one photograph with its plain copies at one farm",
    "farm": "all the photos of one farm",
}
_LIMITS = {
    "photo": (
        "Plain copies are files that leafcoop matches with each other and with no other file, as when a "
        "photo is saved again, resized, mirrored or given a quarter turn. Any other k files, such as crops, "
        "a burst of shots or one photograph at k farms, have only k-fold group privacy. Nor does the "
        "guarantee cover a photo or a row that changes how the farm's other photos are read, as the first "
        "photo in a train folder does."
    ),
    "farm": "A photograph that k farms hold has only k-fold group privacy.",
}


def privacy_statement(privacy: PrivacyConfig, farms: int, cost: float = 0) -> Statement:
    """`cost` is what the run really spent, which is more than planned if releases were repeated."""
    noise = privacy.noise
    if noise and exceeds(cost, noise.epsilon, noise.delta):
        noise = noise.model_copy(update={"epsilon": math.ceil(1000 * epsilon_of(cost, noise.delta)) / 1000})
    if noise is None:
        guarantee = [_HOLDS_SUMS]
    else:
        guarantee = [
            f"The model and its report have ({noise.epsilon:g}, {noise.delta:g})-differential privacy for "
            f"{_UNITS[noise.unit]}. That covers this run alone; runs on the same photos add up.",
            _LIMITS[noise.unit],
        ]
    return Statement(
        masked=privacy.masked,
        farms=farms,
        unit=noise.unit if noise else None,
        epsilon=noise.epsilon if noise else None,
        delta=noise.delta if noise else None,
        honest_farms=privacy.honest(farms) if noise else None,
        guarantee=tuple(guarantee),
        trust=tuple(_trust(privacy, farms)),
    )


def model_statement(method: Method, privacy: PrivacyConfig, farms: int, cost: float = 0) -> Statement:
    if method.baseline:
        what = "The farms handed over their photos" if method.hands_over_photos else "Nothing was summed"
        guarantee = f"{what}, and no noise was added. The model can give away features of the photos."
        trust = "This computer held every farm's photos."
        return Statement(masked=False, farms=farms, guarantee=(guarantee,), trust=(trust,))
    statement = privacy_statement(privacy, farms, cost)
    if not method.hands_over_photos:
        return statement
    trust = f"With {method.name}, farms handed photos to the hub, which must be trusted with them."
    return statement.model_copy(update={"trust": (trust, *statement.trust)})


def _trust(privacy: PrivacyConfig, farms: int) -> list[str]:
    trust, league = [], f"no more than {privacy.colluders} of them were" if privacy.colluders else "none was"
    if privacy.one_computer:
        trust.append("This computer held every farm's photos, so it and its user must be trusted.")
    elif privacy.masked:
        trust.append(
            f"The hub saw only sums over at least {privacy.quorum} farms, provided that it passed on the "
            f"farms' true keys and that {league} in league with it."
        )
    else:
        trust.append("The hub saw each farm's own upload, without masks.")
    if privacy.noise and (privacy.masked or privacy.one_computer) and farms > 1:
        honest = privacy.honest(farms)
        who = f"all {farms} farms" if honest == farms else f"at least {honest} of the {farms} farms"
        trust.append(f"The noise is enough only if {who} were honest and did not drop out.")
    if privacy.unit == "photo" and not privacy.one_computer:
        trust.append(
            "A farm that runs leafcoop's first release protects only whole groups of matching files."
        )
    if not privacy.noise and not privacy.one_computer:
        trust.append(
            "Without noise, a hub that departs from the method can learn more from the farms' answers."
        )
    return trust
