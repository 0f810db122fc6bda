"""A federation on one computer: every farm is a client in this process."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from leafcoop.data.dataset import Dataset
from leafcoop.data.examples import Examples, joined
from leafcoop.errors import LeafcoopError
from leafcoop.federation.aggregation import Release, Sum, collect
from leafcoop.federation.checkpoints import Checkpoint, Checkpoints
from leafcoop.federation.client import FarmClient
from leafcoop.federation.loop import steps
from leafcoop.federation.results import findings_from, model_from
from leafcoop.federation.round import CONFUSION
from leafcoop.federation.schedule import RoundSchedule, build_schedule
from leafcoop.model.mask_scores import pixel_confusion_shapes
from leafcoop.model.storage import Card, SavedModel
from leafcoop.options import TrainConfig
from leafcoop.privacy.secure_aggregation import Refused
from leafcoop.progress import track
from leafcoop.report.findings import Findings
from leafcoop.sums import Arrays, add_prefix, strip_prefix, total
from leafcoop.tasks.classification import personal
from leafcoop.tasks.classification.calibration import UNCALIBRATED
from leafcoop.tasks.classification.evaluation import Comparison, describe, scores_of
from leafcoop.tasks.classification.head import Predictions
from leafcoop.tasks.classification.task import width_of
from leafcoop.tasks.segmentation.evaluation import farm_findings, scores_in


class InProcessAggregator:
    def __init__(self, schedule: RoundSchedule, farms: Mapping[str, Examples]) -> None:
        self.schedule = schedule
        self.members = {
            n: FarmClient(n, farms[n], schedule, Ed25519PrivateKey.generate()) for n in sorted(farms)
        }
        self.bytes_sent: Counter[str] = Counter()
        # Keys serve only the masks, and a thousand farms would each have to read a thousand of them.
        self._keys = {
            name: member.key.public_key().public_bytes_raw() if schedule.privacy.masked else b""
            for name, member in self.members.items()
        }

    def run(self, checkpoints: Checkpoints | None = None) -> Arrays:
        """The hub's last state. With `checkpoints` it resumes from them, farms' memories and all."""
        saved = checkpoints.load() if checkpoints else Checkpoint()
        for at, (name, member) in enumerate(self.members.items()) if saved.finished else ():
            member.memory.arrays = strip_prefix(f"farm.{at}", saved.state)
            self.bytes_sent[name] = int(saved.state["bytes"][at])
        latest = Checkpoint(saved.finished, strip_prefix("hub", saved.state))
        for latest in steps(self.schedule, self, latest):  # noqa: B020
            if checkpoints:
                arrays = add_prefix("hub", latest.state)
                for at, member in enumerate(self.members.values()):
                    arrays |= add_prefix(f"farm.{at}", member.memory.arrays)
                sent = np.array([self.bytes_sent[name] for name in self.members])
                checkpoints.save(Checkpoint(latest.finished, {**arrays, "bytes": sent}))
        return latest.state

    def collect(self, number: int, sent: Arrays) -> Sum:
        cohort = {name: self._keys[name] for name in self.schedule.sampled(number, self.members)}
        return collect(self.schedule, Release(run="", round=number, cohort=cohort), sent, self)

    def handed_over(self) -> dict[str, Examples]:
        return {name: member.hand_over() for name, member in self.members.items()}

    def ask(self, stage: str, messages: Mapping[str, bytes]) -> Iterator[tuple[str, bytes]]:
        for name, message in messages.items():
            reply = self.members[name].answer(stage, message)
            self.bytes_sent[name] += len(reply)
            yield name, reply

    def reject(self, farm: str, cause: Refused) -> None:
        raise cause


@dataclass(frozen=True)
class Simulation:
    dataset: Dataset
    card: Card
    config: TrainConfig
    checkpoints: Path | None
    compare: bool

    def federate(self, holders: Mapping[str, Examples]) -> tuple[RoundSchedule, Arrays, InProcessAggregator]:
        config, card = self.config, self.card
        privacy = (TrainConfig() if config.is_baseline else config).privacy(len(holders), one_computer=True)
        if card.task == "classes" and config.recipe.train == "head":
            features = self.dataset.everyone.features.shape[1]
        else:
            features = width_of(card.encoder, card.task, config.recipe.train)
        schedule = build_schedule(config.plan(len(card.classes), features, card.task), privacy, card.encoder)
        transport = InProcessAggregator(schedule, holders)
        if self.checkpoints is None or schedule.context is None:
            return schedule, transport.run(), transport
        # A checkpoint is taken up only by a run of the same flags on the same photos.
        key = hashlib.sha256(
            "".join(each.model_dump_json() for each in (schedule.plan, privacy, card)).encode()
        )
        for name, own in holders.items():
            key.update(
                b"".join(
                    [
                        name.encode(),
                        *(a.tobytes() for a in (own.features, own.labels, own.weights, own.folds)),
                    ]
                )
            )
        return schedule, transport.run(Checkpoints(self.checkpoints / key.hexdigest()[:16])), transport


def together(run: Simulation) -> tuple[SavedModel, Findings]:
    dataset, classes, pooled = run.dataset, run.card.classes, run.config.method == "pooled"
    everyone = dataset.everyone
    schedule, state, transport = run.federate({"the pool": everyone} if pooled else dataset.farms)
    model = model_from(state, schedule, run.card)
    findings = findings_from(state, schedule, model, blind=dataset.blind)
    if schedule.privacy.noise:
        return model, findings
    handed = dataset.farms if pooled else transport.handed_over() if findings.photos_handed_over else {}
    findings = findings.model_copy(update={"photos_handed_over": sum(map(len, handed.values()))})
    sent = {
        name: transport.bytes_sent[name]
        + sum(path.stat().st_size for path in (handed[name].paths if handed else ()))
        for name in dataset.rows
    }
    farms = {}
    if everyone.masks:
        for name, own in dataset.farms.items():
            memory = {} if pooled else transport.members[name].memory.before(len(schedule.rounds))
            farms[name] = farm_findings(own, _copies(own, everyone), memory, findings.masks, sent[name])
        return model, findings.model_copy(update={"farms": farms})
    predictions, comparison = [], Comparison(schedule, state, classes)
    for name, own in track(dataset.farms.items(), "Comparing farms", len(dataset.rows)):
        predictions.append(comparison.predictions(own, extras=run.compare))
        farms[name] = comparison.findings(own, _copies(own, everyone), predictions[-1], sent[name])
    together = {kind: Predictions.joined([each[kind] for each in predictions]) for kind in predictions[0]}
    overall = scores_of(comparison.scored(everyone), together, classes)
    return model, findings.model_copy(update={**overall, "farms": farms})


def alone(run: Simulation) -> tuple[SavedModel, Findings]:
    if run.dataset.everyone.masks:
        return _alone_on_masks(run)
    dataset, card, in_rounds = run.dataset, run.card, run.config.in_rounds
    if run.config.recipe.train != "head" and len(dataset.rows) > 1:
        raise LeafcoopError("A model holds one network, so --method alone trains one on one farm at a time.")
    everyone, heads, farms, scored, predictions = dataset.everyone, [], {}, [], []
    for name, held in (
        dataset.farms.items() if in_rounds else track(dataset.farms.items(), "Training", len(dataset.rows))
    ):
        own = held.reweighted()
        if in_rounds:
            schedule, state, _ = run.federate({name: own})
            model, comparison = model_from(state, schedule, card), Comparison(schedule, state, card.classes)
            card, head = model.card.model_copy(update={"settings": None}), model.head()
            held, judged = comparison.scored(held), comparison.predictions(own, extras=False)["shared"]
        else:
            trained = personal.alone(own, len(card.classes), UNCALIBRATED)
            head, judged = trained.head, trained.held_out
        heads.append(head)
        scored.append(held)
        predictions.append(judged)
        scores = scores_of(held.reweighted(), {"alone": judged}, card.classes)
        farms[name] = describe(own, _copies(own, everyone), card.classes).model_copy(update=scores)
    return SavedModel(card.model_copy(update={"farms": tuple(farms)}), tuple(heads), None), Findings(
        method=card.method,
        encoder=card.encoder.name,
        classes=tuple(card.classes[at] for at in np.unique(everyone.labels)),
        privacy=card.privacy,
        photos=len(everyone),
        photographs=everyone.photograph_count,
        in_rounds=in_rounds,
        alone=scores_of(joined(scored), {"alone": Predictions.joined(predictions)}, card.classes).get(
            "alone"
        ),
        farms=farms,
    )


def _alone_on_masks(run: Simulation) -> tuple[SavedModel, Findings]:
    everyone, classes = run.dataset.everyone, run.card.classes
    segmenters, farms, confusions = [], {}, []
    for name, own in run.dataset.farms.items():
        schedule, state, _ = run.federate({name: own.reweighted()})
        model = model_from(state, schedule, run.card)
        segmenters.append(model.segmenter())
        confusions.append(strip_prefix(CONFUSION, state))
        farms[name] = farm_findings(own, _copies(own, everyone), state, None, 0)
    findings = findings_from(state, schedule, model, blind=False).model_copy(
        update={
            "photos": len(everyone),
            "photographs": everyone.photograph_count,
            "masks": scores_in(
                add_prefix(CONFUSION, total(confusions, pixel_confusion_shapes(len(classes)))), classes
            ),
            "curve": (),
            "farms": farms,
        }
    )
    return SavedModel(
        model.card.model_copy(update={"farms": tuple(farms)}), (), None, (*segmenters,)
    ), findings


def _copies(own: Examples, everyone: Examples) -> Examples:
    return everyone[np.isin(everyone.photographs, own.photographs)]
