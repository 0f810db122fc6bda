"""What remains at a hub of a farm that has gone, or that comes back."""

from collections.abc import Iterable

from leafcoop.errors import LeafcoopError, Problem
from leafcoop.federation.saving import standing_in
from leafcoop.model import storage
from leafcoop.network.departure import Departure
from leafcoop.network.enrolment import Return
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.hub.kept_models import KeptModel, KeptModels
from leafcoop.network.hub.members import kept_spending, read_members
from leafcoop.network.hub.run_record import Run
from leafcoop.privacy.cohorts import Terms


def departure_of(hub: HubFolder, farm: str) -> Departure:
    kept, record = KeptModels(hub.path), hub.farm_records()[farm]
    models = [each for each in kept.listing() if farm in (each.members or ())]
    reviews = [review for each in models if (review := kept.review(each.run)) and review.has_counts]
    terms, spent = read_members(hub.path).terms.get(farm), kept_spending(hub.path, farm)
    if spent:
        exact = "exact" in spent.spending.costs
    else:
        exact = any(storage.load(kept.folder(each.run)).card.privacy.epsilon is None for each in models)
    runs = [each.run for each in models]
    runs += [run.offer.run for run in Run.all_kept(hub.path) if _is_learning_from(run, farm)]
    return Departure(
        farm=farm,
        models=tuple(dict.fromkeys(runs)),
        is_published=any(each.published for each in models),
        classes=reviews[-1].sole_classes if reviews else None,
        exact=exact,
        agreed=bool(record.consent) or (record.is_gone and (terms or Terms()).if_gone == "accept"),
    )


def _is_learning_from(run: Run, farm: str) -> bool:
    record = run.record
    return (
        bool(record.pending and not record.closed and not (run.offer.plan.test_site or run.offer.survey))
        and farm in record.learnt_from
    )


def return_of(hub: HubFolder, farm: str) -> Return:
    record = hub.farm_records()[farm]
    if not (keys := (*record.former_keys, *filter(None, [record.signing_key]))):
        raise LeafcoopError(f"{farm} has never enrolled. Leave out --again.")
    members = [run.record.members for run in Run.all_kept(hub.path)]
    members += [each.members or () for each in KeptModels(hub.path).listing()]
    took_part = any(farm in each for each in members)
    return Return(former_keys=keys, spending=kept_spending(hub.path, farm), took_part=took_part)


def former_members(hub: HubFolder, farms: Iterable[str]) -> str:
    records = hub.farm_records()
    return ", ".join(name for name in farms if name in records and records[name].revoked)


def check_publishing(hub: HubFolder, model: KeptModel) -> list[Problem]:
    """A rollback gives out nothing of a farm that has gone which was not given out before."""
    problems = []
    if gone := former_members(hub, model.members or ()):
        if not model.was_published:
            raise LeafcoopError(f"That model has learnt from {gone}, now gone. Train a new one.")
        message = f"This model has learnt from {gone}, now gone. Replace it with a new one soon."
        problems.append(Problem("former_member", message))
    if (review := KeptModels(hub.path).review(model.run)) and review.labels_disagree:
        message = "This model has learnt from labels that are in doubt. Have them mended, and train again."
        problems.append(Problem("labels_disagree", message))
    if standing_in(KeptModels(hub.path).folder(model.run)) == "unfit":
        problems.append(Problem("unfit", "This model's report says that it is not fit for use."))
    return problems
