"""A `trends` run at the hub. It has a record of its own, so training's run and model stay as they are."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from leafcoop.config import MAX_WEEKS, TrainConfig
from leafcoop.data.labels import Labels, name_key
from leafcoop.errors import LeafcoopError, Problem, naming, plain
from leafcoop.federation.loop import RoundRunner
from leafcoop.federation.plan import privacy_for
from leafcoop.model import storage
from leafcoop.model.provenance import new_run_id
from leafcoop.network.hub.aggregation import NetworkAggregator
from leafcoop.network.hub.cohort import ask_terms
from leafcoop.network.hub.connections import FarmConnections
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.hub.kept_models import KeptModels
from leafcoop.network.hub.run_record import TRENDS_RECORD, Run, RunRecord
from leafcoop.network.hub.waiting import change_offer
from leafcoop.network.messages import Offer
from leafcoop.privacy.cohorts import listed
from leafcoop.privacy.phones.statement import with_phones
from leafcoop.privacy.secure_aggregation import Aborted
from leafcoop.privacy.statement import Statement, privacy_statement
from leafcoop.scouting.confusions import Confusions
from leafcoop.scouting.counts import ANSWERS, UNSURE
from leafcoop.scouting.dates import this_week, week_name, week_named
from leafcoop.scouting.federated import SCALES, trends_plan, trends_schedule
from leafcoop.scouting.findings import PlaceCounts, Trends, describe
from leafcoop.scouting.pools import AreaTerms, Survey, choose_pools, pools_by_week
from leafcoop.sums import Arrays
from leafcoop.tasks.classification.model import ClassModel, classifier_of

_HOW_TO_ALLOW = "A farm takes part after `leafcoop farm set allow_trends=true area=NAME scouting=FOLDER`."
_ABOVE_NOISE = 3
"""Standard deviations. A week with fewer photos may have had none, and is not shown."""
_MOST_AREAS_NAMED = 4


def published_classifier(hub: HubFolder) -> ClassModel:
    if (model := KeptModels(hub.path).published()) is None:
        raise LeafcoopError("Trends take a published model. Run `leafcoop hub train` or `hub publish` first.")
    return classifier_of(model, "The published model")


def weeks_asked(weeks: int, until: str | None) -> range:
    last = this_week() if until is None else week_named(until)
    if not 1 <= weeks <= MAX_WEEKS:
        raise LeafcoopError(f"--weeks {weeks}: give from 1 to {MAX_WEEKS}.")
    if last > this_week():
        raise LeafcoopError(f"--until {until} is yet to come. This week is {week_name(this_week())}.")
    return range(last - weeks + 1, last + 1)


def open_run(
    hub: HubFolder, model: ClassModel, weeks: range, only: Collection[str], config: TrainConfig
) -> Run:
    """Nothing is written until the run's first `update`."""
    enrolled = hub.roster()
    if not (names := sorted(set(hub.enrolled_named("--only", only) or enrolled))):
        raise LeafcoopError("No farm is enrolled. Invite some first.")
    offer = Offer(
        run=f"trends-{new_run_id()}",
        plan=trends_plan(len(model.classes)),
        privacy=privacy_for(config.model_copy(update={"quorum": len(names)}), len(names), one_computer=False),
        labels=Labels(classes=dict.fromkeys(model.classes, ())),
        encoder=model.card.encoder.model_copy(update={"tuned": None}),
        roster={name: enrolled[name] for name in names},
        former_keys=hub.former_keys(names),
        survey=Survey(model=storage.digest_of(model), first=weeks[0], last=weeks[-1]),
    )
    return Run(hub.path / TRENDS_RECORD, RunRecord(format=offer.version, offer=offer))


def count(
    connections: FarmConnections,
    model: ClassModel,
    confusions: Confusions,
    problems: Sequence[Problem],
    phones: bool,
) -> Trends:
    run = connections.run
    try:
        terms, survey = _settle(connections)
        schedule = trends_schedule(run.offer.plan, run.offer.privacy, survey, None)
        total = RoundRunner(schedule, NetworkAggregator(schedule, connections, phones=phones))(0, {})
    except Aborted as error:
        connections.set_stage(f"aborted: {error}")
        raise Aborted(f"No counts were added up. {error}") from None
    run.update(stage="finished", closed=True)
    farms, noise = len(run.offer.roster), run.offer.privacy.noise
    deviation = schedule.codec(0, farms).deviation(farms)
    places, changes = _places(survey, terms, total, deviation)
    if not any(place.weeks for place in places):
        cure = " Raise --epsilon, or leave it out." if noise else ""
        raise LeafcoopError(f"No area has enough photos in any week from {week_name(survey.first)} on.{cure}")
    return describe(
        places,
        model.classes,
        model.card.labels,
        confusions,
        warnings=[*problems, *changes, *_missing_weeks(survey, run.offer.roster), *_noise(deviation, model)],
        problems=[*_merged(survey, terms), *run.record.problems],
        privacy=with_phones(_statement(run.offer, run.record.cost(schedule)), run.record.phones),
    )


def _settle(connections: FarmConnections) -> tuple[dict[str, AreaTerms], Survey]:
    """Ask the farms for their areas, and offer the run again to those that can be pooled."""
    run, offer = connections.run, connections.run.offer
    assert offer.survey
    ready = connections.wait_for(offer.roster, len(offer.roster), preparing_too=True)
    for name in offer.roster.keys() - ready - run.record.left_out.keys():
        connections.mark_dropped(name, "silent", "It is not connected.")
    terms = dict(ask_terms(connections, ready, AreaTerms))
    offices = tuple(name for name in sorted(terms) if terms[name].sponsor_only)
    survey = offer.survey.model_copy(
        update={"pools": choose_pools(terms, offer.survey.weeks), "offices": offices}
    )
    pooled = sorted({name for pool in survey.pools for name in pool.farms})
    for name in terms.keys() - set(pooled):
        cause = (
            "Its counts of these weeks were added to those of a farm that is now missing."
            if terms[name].earlier
            else f"It needs {terms[name].fewest} farms in an area, and too few are free in these weeks."
        )
        connections.mark_dropped(name, "refused", cause)
    if not pooled:
        raise Aborted(f"Too few farms take part. {_HOW_TO_ALLOW}{connections.causes()}")
    change_offer(
        connections,
        survey=survey,
        roster={name: offer.roster[name] for name in pooled},
        privacy=offer.privacy.model_copy(update={"quorum": len(pooled)}),
    )
    run.update(members=tuple(pooled))
    connections.mark_returned(pooled)
    connections.tell(f"Run {offer.run} begins, with {listed(pooled)}.")
    return terms, survey


def _name_of(farms: Collection[str], terms: Mapping[str, AreaTerms]) -> str:
    spelt = {name_key(area): area for area in sorted((each.area for each in terms.values()), reverse=True)}
    areas = sorted({plain(spelt[name_key(terms[name].area)]) for name in farms})
    more = [f"{len(areas) - _MOST_AREAS_NAMED} more"] if areas[_MOST_AREAS_NAMED:] else []
    return " + ".join([*areas[:_MOST_AREAS_NAMED], *more])


def _places(
    survey: Survey, terms: Mapping[str, AreaTerms], total: Arrays, deviation: float
) -> tuple[list[PlaceCounts], list[Problem]]:
    """Pools of the same areas are one place. `deviation` is of the noise in each value that was sent."""
    rows, places, changes = defaultdict(list), [], []
    for row, pool in enumerate(survey.pools):
        rows[_name_of(pool.farms, terms)].append(row)
    for name, own in sorted(rows.items()):
        # Outside a pool's weeks, its row holds only noise.
        held = np.array([np.isin(survey.weeks, survey.pools[row].weeks) for row in own])
        counts = {each: (total[each][own] * held[..., None]).sum(axis=0) for each in SCALES}
        noise = {each: deviation * held.sum(axis=0).max() ** 0.5 / scale for each, scale in SCALES.items()}
        least = max(_ABOVE_NOISE * noise[ANSWERS] * counts[ANSWERS].shape[1] ** 0.5, 0.5)
        shown = np.flatnonzero(counts[ANSWERS].sum(axis=1) >= least)
        farms = [
            {farm for row in np.array(own)[held[:, at]] for farm in survey.pools[row].farms} for at in shown
        ]
        weeks, counts = [survey.weeks[at] for at in shown], {each: counts[each][shown] for each in counts}
        everyone = tuple(sorted({farm for row in own for farm in survey.pools[row].farms}))
        places.append(PlaceCounts(name, weeks, counts, None, None, everyone, noise[ANSWERS], noise[UNSURE]))
        changed = [week_name(weeks[at]) for at in range(1, len(weeks)) if farms[at] != farms[at - 1]]
        what = f"{name}: a share may have moved only because other farms are counted than the week before, in"
        changes += naming("farms_changed", what, changed)
    return places, changes


def _missing_weeks(survey: Survey, farms: Collection[str]) -> list[Problem]:
    what = (
        "A week's counts are only ever added up over one set of farms. So some weeks lack these, which came "
        "later or were counted with a farm that is now missing"
    )
    partial = [name for name in farms if len(pools_by_week(survey.pools, name)) < len(survey.weeks)]
    return naming("weeks_left_out", what, partial)


def _merged(survey: Survey, terms: Mapping[str, AreaTerms]) -> list[Problem]:
    mixed = (p.farms for p in survey.pools if len({name_key(terms[name].area) for name in p.farms}) > 1)
    names = sorted({_name_of(farms, terms) for farms in mixed})
    return naming(
        "areas_merged", "Counted as one, since an area had too few farms to hide each of them", names
    )


def _noise(deviation: float, model: ClassModel) -> Iterator[Problem]:
    if each := deviation / SCALES[ANSWERS]:
        least = _ABOVE_NOISE * each * len(model.classes) ** 0.5
        yield Problem(
            "noise",
            f"For privacy, each count is off by about {each:.1f} photos, and the ranges allow for that. "
            "The numbers of unsure photos are rougher. "
            f"A week with fewer than about {least:.0f} photos in an area is not shown.",
        )


def _statement(offer: Offer, cost: float) -> Statement:
    assert offer.survey
    stated = privacy_statement(offer.privacy, len(offer.roster), cost)
    fewest = min(len(set(pool.farms) - set(offer.survey.offices)) for pool in offer.survey.pools)
    shared = (
        f"The hub got each farm's name for its area, and weekly counts over {fewest} farms or more. No "
        "photo, day or position left a farm. Where only one farm of an area took photos in a week, or added "
        "some between two runs, those counts are that farm's."
    )
    if offer.privacy.noise:
        noise = (
            f"The counts have ({stated.epsilon:g}, {stated.delta:g})-differential privacy for any one photo "
            "file, and for one photograph with its plain copies at one farm. That covers this run alone; "
            "runs on the same photos add up."
        )
    else:
        noise = "No noise was added, so there is no formal guarantee."
    # The masks and the noise are shared by all the farms, but a count is hidden only within its pool.
    masks = privacy_statement(offer.privacy.model_copy(update={"quorum": fewest}), fewest).trust[0]
    return stated.model_copy(update={"guarantee": (shared, noise), "trust": (masks, stated.trust[1])})
