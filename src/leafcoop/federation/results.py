"""From the hub's last state to a model, and to the figures that follow from sums alone."""

import math
from pathlib import Path

import numpy as np

from leafcoop.atomic import write_atomically
from leafcoop.config import HANDING_OVER
from leafcoop.federation.round import (
    CONFUSION,
    CURVE,
    ESTIMATE,
    FARMS,
    HANDED_OVER,
    HEAD,
    HELD_OUT,
    SETTINGS,
    SIZE,
    STATISTICS,
    settings_in,
)
from leafcoop.federation.schedule import RoundSchedule
from leafcoop.model.scores import confusion_shapes, score, wilson
from leafcoop.model.storage import REPORT, Card, SavedModel, save
from leafcoop.privacy.statement import with_handover
from leafcoop.report.findings import Estimate, Findings, Point
from leafcoop.report.page import render
from leafcoop.sums import Arrays, Shapes, add_prefix, strip_prefix
from leafcoop.tasks.classification.closed_form import fold_shapes
from leafcoop.tasks.classification.head import Head
from leafcoop.tasks.classification.lda import Statistics
from leafcoop.tasks.segmentation.evaluation import scores_in


def result_shapes(schedule: RoundSchedule) -> Shapes:
    """The part of the hub's last state from which a farm makes its models and reports."""
    plan, context = schedule.plan, schedule.context
    common = {FARMS: (1,), **({HANDED_OVER: (1,)} if plan.method in HANDING_OVER else {})}
    curve = {CURVE: (len(_updates(schedule)), 2)} if context and not schedule.privacy.noise else {}
    if plan.task == "masks":
        from leafcoop.tasks.segmentation import rounds  # PyTorch takes seconds to import

        return {**rounds.result_shapes(plan, context), **common, **curve}
    units = plan.hidden_units if context else 0
    shapes = {
        **add_prefix(HEAD, Head.shapes(plan.classes, plan.features, units)),
        **add_prefix(STATISTICS, Statistics.shapes(plan.classes, plan.features)),
        **(context.reads if context else {}),
        SETTINGS: (3,),
        **common,
    }
    if schedule.privacy.noise:
        return {**shapes, ESTIMATE: (2,)}
    shapes |= add_prefix(CONFUSION, confusion_shapes(plan.classes))
    if context is None:
        return {**shapes, **fold_shapes(plan)}
    held_out = add_prefix(HELD_OUT, Head.shapes(plan.classes, plan.features, units))
    return {**shapes, **held_out, SIZE: (2,), **curve}


def model_from(state: Arrays, schedule: RoundSchedule, card: Card) -> SavedModel:
    recipe = schedule.plan.recipe.model_dump(exclude_defaults=True) if schedule.context else None
    card = card.model_copy(update={"recipe": recipe, "privacy": with_handover(card.privacy, card.method)})
    if card.task == "masks":
        from leafcoop.tasks.segmentation.rounds import segmenter_in

        return SavedModel(card, (), None, (segmenter_in(state, schedule.context),))
    card = card.model_copy(update={"settings": settings_in(state)})
    if schedule.context:
        from leafcoop.tasks.classification.sgd_rounds import tuned_encoder

        card = card.model_copy(update={"encoder": tuned_encoder(schedule.context, state)})
    return SavedModel(
        card,
        (Head.from_arrays(strip_prefix(HEAD, state)),),
        Statistics.from_arrays(strip_prefix(STATISTICS, state)),
    )


def findings_from(state: Arrays, schedule: RoundSchedule, model: SavedModel, *, blind: bool) -> Findings:
    card = model.card
    findings = Findings(
        method=card.method,
        task=card.task,
        encoder=card.encoder.name,
        classes=known_classes(model),
        privacy=card.privacy,
        photos=None,
        photographs=None,
        photos_handed_over=int(state.get(HANDED_OVER, [0])[0]),
        blind=blind and card.privacy.farms > 1,
        in_rounds=schedule.context is not None,
    )
    if schedule.privacy.noise:
        estimate = _estimate(state, schedule, card.privacy.farms) if card.task == "classes" else None
        return findings.model_copy(update={"estimate": estimate})
    counted = strip_prefix(CONFUSION, state)
    photos, photographs = (
        state[SIZE] if SIZE in state else (counted[n].sum() for n in ("files", "photographs"))
    )
    scores: dict[str, object]
    if card.task == "masks":
        scores = {"masks": scores_in(state, card.classes)}
    else:
        scores = {"shared": score(counted, card.classes) if counted["files"].sum() > 0.5 else None}
    points = zip(_updates(schedule), state[CURVE].tolist(), strict=True) if schedule.context else ()
    return findings.model_copy(
        update={
            "photos": round(photos),
            "photographs": round(photographs),
            **scores,
            "curve": tuple(
                Point(round=name, loss=loss, accuracy=None if right < 0 else right)
                for name, (loss, right) in points
            ),
        }
    )


def known_classes(model: SavedModel) -> tuple[str, ...]:
    """The classes that it can diagnose."""
    classes = enumerate(model.card.classes)
    return tuple(name for at, name in classes if model.segmenters or any(h.known[at] for h in model.heads))


def _updates(schedule: RoundSchedule) -> list[str]:
    return [each.name for each in schedule.rounds if "progress" in each.shapes]


def save_with_report(model: SavedModel, findings: Findings, folder: Path) -> Path:
    save(model, folder)
    write_atomically(folder / REPORT, render(findings).encode())
    return folder / REPORT


def _estimate(state: Arrays, schedule: RoundSchedule, invited: int) -> Estimate | None:
    """None where the noise leaves nothing to say."""
    lead, count = state[ESTIMATE]
    noise = schedule.codec(len(schedule.rounds) - 1, invited).deviation(int(state[FARMS][0]))
    if count < 4 * noise:
        return None
    ratio = float(np.clip(lead / count, -1, 1))
    accuracy, margin = (1 + ratio) / 2, 1.96 * noise / count * math.hypot(1, ratio) / 2
    low, high = wilson(accuracy, count)  # a photograph adds under 1 to `count`, so this errs wide
    low, high = accuracy - math.hypot(margin, accuracy - low), accuracy + math.hypot(margin, high - accuracy)
    return Estimate(accuracy=accuracy, interval=(max(low, 0), min(high, 1)))
