"""A federation on one computer: every farm is a client in this process."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from leafcoop.data.dataset import Gathered
from leafcoop.data.examples import Examples, joined
from leafcoop.errors import LeafcoopError
from leafcoop.federation.aggregation import Release, Sum, collect
from leafcoop.federation.checkpoints import Checkpoint, Checkpoints
from leafcoop.federation.client import Member
from leafcoop.federation.loop import steps
from leafcoop.federation.results import findings_from, model_from
from leafcoop.federation.round import TALLY
from leafcoop.federation.schedule import Course, course_for
from leafcoop.model.mask_scores import overlap_shapes
from leafcoop.model.storage import Card, SavedModel
from leafcoop.options import Options
from leafcoop.privacy.secure_aggregation import Refused
from leafcoop.progress import track
from leafcoop.report.findings import Findings
from leafcoop.sums import Arrays, named, total, under
from leafcoop.tasks.classification import personal
from leafcoop.tasks.classification.calibration import UNCALIBRATED
from leafcoop.tasks.classification.evaluation import Comparison, describe, scores_of
from leafcoop.tasks.classification.head import Verdicts
from leafcoop.tasks.classification.task import width_of
from leafcoop.tasks.segmentation.evaluation import farm_findings, scores_in


class InProcess:
    def __init__(self, course: Course, farms: Mapping[str, Examples]) -> None:
        self.course = course
        self.members = {n: Member(n, farms[n], course, Ed25519PrivateKey.generate()) for n in sorted(farms)}
        self.bytes_sent: Counter[str] = Counter()
        # Keys serve only the masks, and a thousand farms would each have to read a thousand of them.
        self._keys = {
            name: member.key.public_key().public_bytes_raw() if course.terms.masked else b""
            for name, member in self.members.items()
        }

    def run(self, checkpoints: Checkpoints | None = None) -> Arrays:
        """The hub's last state. With `checkpoints` it resumes from them, farms' memories and all."""
        saved = checkpoints.load() if checkpoints else Checkpoint()
        for at, (name, member) in enumerate(self.members.items()) if saved.finished else ():
            member.memory.arrays = under(f"farm.{at}", saved.state)
            self.bytes_sent[name] = int(saved.state["bytes"][at])
        latest = Checkpoint(saved.finished, under("hub", saved.state))
        for latest in steps(self.course, self, latest):  # noqa: B020
            if checkpoints:
                arrays = named("hub", latest.state)
                for at, member in enumerate(self.members.values()):
                    arrays |= named(f"farm.{at}", member.memory.arrays)
                sent = np.array([self.bytes_sent[name] for name in self.members])
                checkpoints.save(Checkpoint(latest.finished, {**arrays, "bytes": sent}))
        return latest.state

    def collect(self, number: int, sent: Arrays) -> Sum:
        cohort = {name: self._keys[name] for name in self.course.sampled(number, self.members)}
        return collect(self.course, Release(run="", round=number, cohort=cohort), sent, self)

    def handed_over(self) -> dict[str, Examples]:
        return {name: member.hand_over() for name, member in self.members.items()}

    def ask(self, stage: str, messages: Mapping[str, bytes]) -> Iterator[tuple[str, bytes]]:
        for name, message in messages.items():
            reply = self.members[name].answer(stage, message)
            self.bytes_sent[name] += len(reply)
            yield name, reply

    def turn_away(self, farm: str, cause: Refused) -> None:
        raise cause


@dataclass(frozen=True)
class LocalRun:
    gathered: Gathered
    card: Card
    options: Options
    checkpoints: Path | None
    compare: bool

    def federate(self, holders: Mapping[str, Examples]) -> tuple[Course, Arrays, InProcess]:
        options, card = self.options, self.card
        terms = (Options() if options.is_baseline else options).terms(len(holders), one_computer=True)
        if card.task == "classes" and options.recipe.train == "head":
            features = self.gathered.everyone.features.shape[1]
        else:
            features = width_of(card.encoder, card.task, options.recipe.train)
        course = course_for(options.plan(len(card.classes), features, card.task), terms, card.encoder)
        transport = InProcess(course, holders)
        if self.checkpoints is None or course.trainee is None:
            return course, transport.run(), transport
        # A checkpoint is taken up only by a run of the same flags on the same photos.
        key = hashlib.sha256("".join(each.model_dump_json() for each in (course.plan, terms, card)).encode())
        for name, own in holders.items():
            key.update(
                b"".join(
                    [
                        name.encode(),
                        *(a.tobytes() for a in (own.features, own.labels, own.weights, own.folds)),
                    ]
                )
            )
        return course, transport.run(Checkpoints(self.checkpoints / key.hexdigest()[:16])), transport


def together(run: LocalRun) -> tuple[SavedModel, Findings]:
    gathered, classes, pooled = run.gathered, run.card.classes, run.options.method == "pooled"
    everyone = gathered.everyone
    course, state, transport = run.federate({"the pool": everyone} if pooled else gathered.farms)
    model = model_from(state, course, run.card)
    findings = findings_from(state, course, model, blind=gathered.blind)
    if course.terms.noise:
        return model, findings
    handed = gathered.farms if pooled else transport.handed_over() if findings.photos_handed_over else {}
    findings = findings.model_copy(update={"photos_handed_over": sum(map(len, handed.values()))})
    sent = {
        name: transport.bytes_sent[name]
        + sum(path.stat().st_size for path in (handed[name].paths if handed else ()))
        for name in gathered.rows
    }
    farms = {}
    if everyone.outlines:
        for name, own in gathered.farms.items():
            memory = {} if pooled else transport.members[name].memory.before(len(course.rounds))
            farms[name] = farm_findings(own, _copies(own, everyone), memory, findings.masks, sent[name])
        return model, findings.model_copy(update={"farms": farms})
    verdicts, comparison = [], Comparison(course, state, classes)
    for name, own in track(gathered.farms.items(), "Comparing farms", len(gathered.rows)):
        verdicts.append(comparison.verdicts(own, extras=run.compare))
        farms[name] = comparison.findings(own, _copies(own, everyone), verdicts[-1], sent[name])
    together = {kind: Verdicts.joined([each[kind] for each in verdicts]) for kind in verdicts[0]}
    overall = scores_of(comparison.scored(everyone), together, classes)
    return model, findings.model_copy(update={**overall, "farms": farms})


def alone(run: LocalRun) -> tuple[SavedModel, Findings]:
    if run.gathered.everyone.outlines:
        return _alone_on_masks(run)
    gathered, card, in_rounds = run.gathered, run.card, run.options.in_rounds
    if run.options.recipe.train != "head" and len(gathered.rows) > 1:
        raise LeafcoopError("A model holds one network, so --method alone trains one on one farm at a time.")
    everyone, heads, farms, scored, verdicts = gathered.everyone, [], {}, [], []
    for name, held in (
        gathered.farms.items() if in_rounds else track(gathered.farms.items(), "Training", len(gathered.rows))
    ):
        own = held.on_their_own()
        if in_rounds:
            course, state, _ = run.federate({name: own})
            model, comparison = model_from(state, course, card), Comparison(course, state, card.classes)
            card, head = model.card.model_copy(update={"settings": None}), model.head()
            held, judged = comparison.scored(held), comparison.verdicts(own, extras=False)["shared"]
        else:
            trained = personal.alone(own, len(card.classes), UNCALIBRATED)
            head, judged = trained.head, trained.held_out
        heads.append(head)
        scored.append(held)
        verdicts.append(judged)
        scores = scores_of(held.on_their_own(), {"alone": judged}, card.classes)
        farms[name] = describe(own, _copies(own, everyone), card.classes).model_copy(update=scores)
    return SavedModel(card.model_copy(update={"farms": tuple(farms)}), tuple(heads), None), Findings(
        method=card.method,
        encoder=card.encoder.name,
        classes=tuple(card.classes[at] for at in np.unique(everyone.labels)),
        privacy=card.privacy,
        photos=len(everyone),
        photographs=everyone.photograph_count,
        in_rounds=in_rounds,
        alone=scores_of(joined(scored), {"alone": Verdicts.joined(verdicts)}, card.classes).get("alone"),
        farms=farms,
    )


def _alone_on_masks(run: LocalRun) -> tuple[SavedModel, Findings]:
    everyone, classes = run.gathered.everyone, run.card.classes
    segmenters, farms, tallies = [], {}, []
    for name, own in run.gathered.farms.items():
        course, state, _ = run.federate({name: own.on_their_own()})
        model = model_from(state, course, run.card)
        segmenters.append(model.segmenter())
        tallies.append(under(TALLY, state))
        farms[name] = farm_findings(own, _copies(own, everyone), state, None, 0)
    findings = findings_from(state, course, model, blind=False).model_copy(
        update={
            "photos": len(everyone),
            "photographs": everyone.photograph_count,
            "masks": scores_in(named(TALLY, total(tallies, overlap_shapes(len(classes)))), classes),
            "curve": (),
            "farms": farms,
        }
    )
    return SavedModel(
        model.card.model_copy(update={"farms": tuple(farms)}), (), None, (*segmenters,)
    ), findings


def _copies(own: Examples, everyone: Examples) -> Examples:
    return everyone[np.isin(everyone.photographs, own.photographs)]
