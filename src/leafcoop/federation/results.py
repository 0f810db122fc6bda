"""From the hub's last state to the model and its findings, for a local run, a hub and a farm alike."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import safetensors.numpy

from leafcoop.config import DEFAULT_ROUNDS
from leafcoop.data.examples import Examples
from leafcoop.data.labels import Labels
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import Problem
from leafcoop.federation.model_warnings import model_warnings
from leafcoop.federation.notes import Notes
from leafcoop.federation.round import CURVE, FARMS, HANDED_OVER, SIZE, STATISTICS
from leafcoop.federation.schedule import TrainingSchedule
from leafcoop.methods import Method
from leafcoop.model.card import Card, Rounds, SavedModel
from leafcoop.privacy.statement import Statement
from leafcoop.report.findings import FarmFindings, Findings, Point
from leafcoop.sums import Arrays, Shapes, check_shapes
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
        return context.task.model_class.from_state(self._card_of_what_ran(), self.state, context)

    def _card_of_what_ran(self) -> Card:
        context, notes = self.schedule.context, Notes.of(self.state)
        plan, method = context.plan, context.method
        if not context.uses_sgd:
            ran = method.runs_as(plan.privacy_unit)
            return self.card if ran is method else self.card.model_copy(update={"method": ran.spec})
        planned = len(_validated(self.schedule)) or plan.rounds or DEFAULT_ROUNDS
        rounds = Rounds(
            algorithm=method.algorithm(context),
            planned=planned,
            trained=planned if notes.trained is None else notes.trained,
            kept=planned if plan.privacy_unit else notes.kept,
            chosen=notes.chosen,
        )
        # A baseline's rounds have one farm, so none is left out of any.
        unused = {"sample"} if self.card.method != method.spec else set()
        recipe = context.recipe.model_dump(exclude=unused, exclude_defaults=True)
        return self.card.model_copy(update={"recipe": recipe, "rounds": rounds})

    def findings(self, *, blind: bool) -> Findings:
        """Under noise, the sums give no count or score. `blind`: copies across farms went unseen."""
        card, context, everyone = self.model.card, self.schedule.context, self.everyone
        photos, photographs = self.state.get(SIZE, (None, None))
        if everyone is not None and self.schedule.privacy.noise:
            photos, photographs = len(everyone), everyone.photograph_count
        notes = Notes.of(self.state)
        names = _validated(self.schedule)[: notes.trained]
        points = zip(names, self.state[CURVE][: notes.trained].tolist(), strict=True) if names else ()
        findings = new_findings(
            card,
            classes=self.model.classes,
            described_only=self.model.described_only,
            photos=None if photos is None else round(photos),
            photographs=None if photographs is None else round(photographs),
            photos_handed_over=int(self.state.get(HANDED_OVER, [0])[0]),
            blind=blind and card.privacy.farms > 1,
            in_rounds=context.uses_sgd,
            algorithm=context.method.algorithm(context),
            curve=tuple(Point(round=n, loss=loss, accuracy=None if a < 0 else a) for n, (loss, a) in points),
            farms={name: describe_farm(farm, card.classes) for name, farm in self.farms.items()},
        )
        findings = context.task.add_scores(findings, self)
        return with_warnings(findings, model_warnings(findings, notes, context))


def with_warnings(findings: Findings, warnings: Sequence[Problem]) -> Findings:
    problems = () if findings.privacy.epsilon else tuple(warnings)
    return findings.model_copy(update={"warnings": tuple(warnings), "problems": problems})


def new_findings(card: Card, **fields: Any) -> Findings:
    return Findings(
        method=card.method,
        task=card.task,
        encoder=card.encoder.name,
        privacy=card.privacy,
        rounds=card.rounds,
        provenance=card.provenance,
        **fields,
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


def pack_result(schedule: TrainingSchedule, state: Arrays, **further: str) -> bytes:
    """The notes and anything `further` go as metadata, which a farm of the first release passes over."""
    # As float32, which is how a model keeps them, the shared sums are half the download.
    arrays = {
        name: np.ascontiguousarray(state[name], np.float32 if name.startswith(STATISTICS) else None)
        for name in result_shapes(schedule)
    }
    if CURVE in arrays:  # its length is agreed, even if training stopped early
        missing = len(_validated(schedule)) - len(arrays[CURVE])
        arrays[CURVE] = np.vstack([arrays[CURVE], np.tile([0.0, -1.0], (missing, 1))])
    return safetensors.numpy.save(arrays, {"notes": Notes.of(state).model_dump_json(), **further})


def unpack_result(schedule: TrainingSchedule, body: bytes) -> Arrays:
    """A ValueError or SafetensorError means that it does not fit the run."""
    state = safetensors.numpy.load(body)
    check_shapes(state, result_shapes(schedule))
    if any(np.isnan(array).any() for array in state.values()):
        raise ValueError("it holds values that are not numbers")
    return {**state, **Notes.model_validate_json(metadata_of(body).get("notes", "{}")).arrays()}


def metadata_of(body: bytes) -> dict[str, str]:
    # The library reads metadata only from a file. The format starts with the length of its JSON header.
    return json.loads(body[8 : 8 + int.from_bytes(body[:8], "little")]).get("__metadata__") or {}


def _validated(schedule: TrainingSchedule) -> list[str]:
    """The rounds that add a point to the training curve."""
    return [each.name for each in schedule.rounds if "progress" in each.shapes]
