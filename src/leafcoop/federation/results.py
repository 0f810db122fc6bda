"""From the hub's last state to the model and its findings, for a local run, a hub and a farm alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from leafcoop.atomic import write_atomically
from leafcoop.data.examples import Examples
from leafcoop.data.labels import Labels
from leafcoop.encoders.spec import Encoder
from leafcoop.federation.round import CURVE, FARMS, HANDED_OVER, SIZE
from leafcoop.federation.schedule import TrainingSchedule
from leafcoop.methods import Method
from leafcoop.model.card import Card, SavedModel
from leafcoop.model.storage import REPORT, save
from leafcoop.privacy.statement import Statement
from leafcoop.report.findings import FarmFindings, Findings, Point
from leafcoop.report.page import render
from leafcoop.sums import Arrays, Shapes
from leafcoop.tasks import TaskName


@dataclass(frozen=True)
class FarmData:
    """What a farm knows of itself at the end of a run."""

    examples: Examples
    copies: Examples
    """Every file of its photographs, at any farm that is at hand, weighed as in the shared sums."""
    memory: Arrays
    bytes_sent: int
    in_sums: bool = True


@dataclass(frozen=True)
class Outcome:
    schedule: TrainingSchedule
    state: Arrays
    card: Card
    farms: Mapping[str, FarmData] = field(default_factory=dict)
    """Those whose photos are on this computer."""
    everyone: Examples | None = None
    """Those farms' examples, if they are to give the overall figures in place of the sums."""
    compare: bool = True
    """Whether to score the models that each farm could make by itself, too."""

    @cached_property
    def model(self) -> SavedModel:
        context = self.schedule.context
        recipe = context.plan.recipe.model_dump(exclude_defaults=True) if context.uses_sgd else None
        card = self.card.model_copy(update={"recipe": recipe})
        return context.task.model_class.from_state(card, self.state, context)

    def findings(self, *, blind: bool) -> Findings:
        """Under noise, the sums give no count or score. `blind`: copies across farms went unseen."""
        card, context, everyone = self.card, self.schedule.context, self.everyone
        photos, photographs = self.state.get(SIZE, (None, None))
        if everyone is not None and self.schedule.privacy.noise:
            photos, photographs = len(everyone), everyone.photograph_count
        names = _validated(self.schedule)
        points = zip(names, self.state[CURVE].tolist(), strict=True) if names else ()
        findings = new_findings(
            card,
            classes=self.model.classes,
            photos=None if photos is None else round(photos),
            photographs=None if photographs is None else round(photographs),
            photos_handed_over=int(self.state.get(HANDED_OVER, [0])[0]),
            blind=blind and card.privacy.farms > 1,
            in_rounds=context.uses_sgd,
            curve=tuple(Point(round=n, loss=loss, accuracy=None if a < 0 else a) for n, (loss, a) in points),
            farms={name: describe_farm(farm, card.classes) for name, farm in self.farms.items()},
        )
        return context.task.add_scores(findings, self)


def new_findings(card: Card, **fields: Any) -> Findings:
    return Findings(
        method=card.method, task=card.task, encoder=card.encoder.name, privacy=card.privacy, **fields
    )


def describe_farm(farm: FarmData, classes: Sequence[str], **scores: Any) -> FarmFindings:
    own = farm.examples
    _, here = np.unique(own.photographs, return_counts=True)
    _, anywhere = np.unique(farm.copies.photographs, return_counts=True)
    return FarmFindings(
        photos=len(own),
        photographs=len(here),
        photographs_also_elsewhere=int((anywhere > here).sum()),
        classes=tuple(classes[at] for at in np.flatnonzero(own.by_class(len(classes))).tolist()),
        classes_gained=(),
        bytes_sent=farm.bytes_sent,
        **scores,
    )


def new_card(
    method: Method, task: TaskName, labels: Labels, encoder: Encoder, seed: int, statement: Statement
) -> Card:
    fields = {"labels": labels, "encoder": encoder, "seed": seed, "privacy": statement, "settings": None}
    return Card.model_validate({"method": method.spec, "task": task, "classes": labels.names, **fields})


def result_shapes(schedule: TrainingSchedule) -> Shapes:
    """The part of the hub's last state from which a farm makes its models and reports."""
    context, names = schedule.context, _validated(schedule)
    return {
        **context.task.result_shapes(context),
        FARMS: (1,),
        **({HANDED_OVER: (1,)} if any(each.at_hub for each in schedule.rounds) else {}),
        **({CURVE: (len(names), 2)} if names else {}),
    }


def save_with_report(model: SavedModel, findings: Findings, folder: Path) -> Path:
    save(model, folder)
    write_atomically(folder / REPORT, render(findings).encode())
    return folder / REPORT


def _validated(schedule: TrainingSchedule) -> list[str]:
    """The rounds that add a point to the training curve."""
    return [each.name for each in schedule.rounds if "progress" in each.shapes]
