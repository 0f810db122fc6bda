"""A federation on one computer: every farm is a client in this process."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from leafcoop.config import TrainConfig
from leafcoop.data.dataset import Dataset
from leafcoop.data.examples import Examples, one_farm
from leafcoop.errors import Problem
from leafcoop.federation.aggregation import Release, Sum, collect
from leafcoop.federation.checkpoints import Checkpoint, Checkpoints
from leafcoop.federation.client import FarmClient
from leafcoop.federation.loop import steps
from leafcoop.federation.model_warnings import CHECK_LABELS
from leafcoop.federation.plan import plan_for, privacy_for
from leafcoop.federation.results import FarmData, Outcome, describe_farm, new_findings, with_warnings
from leafcoop.federation.round import HANDED_OVER
from leafcoop.federation.schedule import RoundSchedule, TrainingSchedule, build_schedule
from leafcoop.federation.training_loop import training_steps
from leafcoop.model.card import Card, SavedModel
from leafcoop.privacy.secure_aggregation import Refused
from leafcoop.progress import announce
from leafcoop.report.collapse import near_chance
from leafcoop.report.findings import Findings
from leafcoop.sums import Arrays, add_prefix, strip_prefix


class InProcessAggregator:
    def __init__(self, schedule: RoundSchedule, farms: Mapping[str, Examples]) -> None:
        self.schedule = schedule
        self.clients = {
            n: FarmClient(n, farms[n], schedule, Ed25519PrivateKey.generate()) for n in sorted(farms)
        }
        self.bytes_sent: Counter[str] = Counter()
        # Keys serve only the masks, and a thousand farms would each have to read a thousand of them.
        self._keys = {
            name: client.key.public_key().public_bytes_raw() if schedule.privacy.masked else b""
            for name, client in self.clients.items()
        }

    def run(
        self, checkpoints: Checkpoints | None = None, loop: Callable[..., Iterator[Checkpoint]] = steps
    ) -> Arrays:
        """The hub's last state. With `checkpoints` it resumes from them, farms' memories and all."""
        saved = checkpoints.load() if checkpoints else Checkpoint()
        for at, (name, client) in enumerate(self.clients.items()) if saved.finished else ():
            client.memory.arrays = strip_prefix(f"farm.{at}", saved.state)
            self.bytes_sent[name] = int(saved.state["bytes"][at])
        latest = Checkpoint(saved.finished, strip_prefix("hub", saved.state))
        for latest in loop(self.schedule, self, latest):  # noqa: B020
            if checkpoints:
                arrays = add_prefix("hub", latest.state)
                for at, client in enumerate(self.clients.values()):
                    arrays |= add_prefix(f"farm.{at}", client.memory.arrays)
                sent = np.array([self.bytes_sent[name] for name in self.clients])
                checkpoints.save(Checkpoint(latest.finished, {**arrays, "bytes": sent}))
        return latest.state

    def collect(self, number: int, sent: Arrays) -> Sum:
        cohort = {name: self._keys[name] for name in self.schedule.sampled(number, self.clients)}
        return collect(self.schedule, Release(run="", round=number, cohort=cohort), sent, self)

    def handed_over(self) -> dict[str, Examples]:
        return {name: self.schedule.hand_over(each.examples, name) for name, each in self.clients.items()}

    def ask(self, stage: str, messages: Mapping[str, bytes]) -> Iterator[tuple[str, bytes]]:
        for name, message in messages.items():
            reply = self.clients[name].answer(stage, message)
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
    _alone: dict[str, Findings] = field(default_factory=dict, init=False)
    """Of each farm that has trained by itself."""

    def run(self, *, pooled: bool = False) -> tuple[SavedModel, Findings]:
        """With the farms as clients or, if `pooled`, as one client that holds all their photos."""
        dataset, everyone = self.dataset, self.dataset.everyone
        members = {name: one_farm(everyone, rows) for name, rows in dataset.rows.items()}
        outcome, aggregator = self.federate({"the pool": everyone} if pooled else members)
        if outcome.schedule.privacy.noise:
            return outcome.model, outcome.findings(blind=dataset.blind)
        handed = dataset.farms if pooled else aggregator.handed_over() if HANDED_OVER in outcome.state else {}
        farms = {}
        for name, own in members.items():
            memory = {} if pooled else aggregator.clients[name].memory.before(len(outcome.schedule.rounds))
            photos = sum(path.stat().st_size for path in (handed[name].paths if handed else ()))
            farms[name] = self.farm_data(own, memory, aggregator.bytes_sent[name] + photos)
        outcome = replace(outcome, farms=farms, everyone=everyone, compare=self.compare)
        update = {"photos_handed_over": sum(map(len, handed.values()))}
        return outcome.model, outcome.findings(blind=dataset.blind).model_copy(update=update)

    def farm_data(self, own: Examples, memory: Arrays, bytes_sent: int = 0) -> FarmData:
        everyone = self.dataset.everyone
        return FarmData(own, everyone[np.isin(everyone.photographs, own.photographs)], memory, bytes_sent)

    def run_alone(self) -> tuple[SavedModel, Findings]:
        """With a diagnoser for each farm, and so with a kept round and warnings for each."""
        model, findings = self.dataset.task.train_alone(self)
        warnings = [
            replace(warning, message=f"For {name}: {warning.message}")
            for name, own in self._alone.items()
            for warning in own.warnings
        ]
        if each := {name: own.rounds for name, own in self._alone.items() if own.rounds}:
            kept = {name: own.trained if own.kept is None else own.kept for name, own in each.items()}
            rounds = max(each.values(), key=lambda own: (own.chosen, own.trained))
            rounds = rounds.model_copy(update={"kept": None, "kept_by_farm": kept})
            model = replace(model, card=model.card.model_copy(update={"rounds": rounds}))
        algorithm = next((own.algorithm for own in self._alone.values()), None)
        algorithm = algorithm or model.closed_form_algorithm(plan_for(self.config, 2, 2, model.card.task))
        findings = findings.model_copy(update={"rounds": model.card.rounds, "algorithm": algorithm})
        return model, with_warnings(
            findings, warnings if self._alone else near_chance(findings, CHECK_LABELS)
        )

    def findings_alone(
        self, model: SavedModel, farms: Sequence[Mapping[str, Any]], **overall: Any
    ) -> Findings:
        """Of a model with a diagnoser for each farm, from each one's scores."""
        everyone, card = self.dataset.everyone, model.card
        described = {
            name: describe_farm(self.farm_data(own.reweighted(), {}), card.classes, **scores)
            for (name, own), scores in zip(self.dataset.farms.items(), farms, strict=True)
        }
        overall |= {"photos": len(everyone), "photographs": everyone.photograph_count, "farms": described}
        overall |= {"classes": model.classes, "described_only": model.described_only}
        return new_findings(card, in_rounds=self.config.in_rounds, **overall)

    def federate(self, holders: Mapping[str, Examples]) -> tuple[Outcome, InProcessAggregator]:
        config, card = self.config, self.card
        privacy = privacy_for(
            TrainConfig() if config.method.baseline else config, len(holders), one_computer=True
        )
        if self.dataset.task.per_photo and config.recipe.train == "head":
            features = self.dataset.everyone.features.shape[1]
        else:
            features = self.dataset.task.feature_count(card.encoder, config.recipe)
        plan = plan_for(config, len(card.classes), features, card.task)
        solver, checkpoints = config.method.solver(config), None
        schedule = build_schedule(plan, privacy, card.encoder, solver)
        if self.checkpoints and schedule.context.uses_sgd:
            if plan.revision > 1 and any(self.checkpoints.glob("*")):
                first = build_schedule(plan.model_copy(update={"revision": 1}), privacy, card.encoder, solver)
                schedule = first if (self.checkpoints / self._key(first, holders)).is_dir() else schedule
            checkpoints = Checkpoints(self.checkpoints / self._key(schedule, holders), card.encoder.unshade)
        if opening := schedule.opening(card.method):
            announce([Problem("algorithm", opening)], heading="")  # once, however many farms train alone
        aggregator = InProcessAggregator(schedule, holders)
        loop = partial(training_steps, labels=card.labels, last_round=config.last_round)
        outcome = Outcome(schedule, aggregator.run(checkpoints, loop), card)
        if len(holders) == 1 and config.method.baseline and not config.method.hands_over_photos:
            self._alone[next(iter(holders))] = outcome.findings(blind=False)
        return outcome, aggregator

    def _key(self, schedule: TrainingSchedule, holders: Mapping[str, Examples]) -> str:
        """A checkpoint is taken up only by a run of the same flags on the same photos."""
        agreed = "".join(each.model_dump_json() for each in (schedule.plan, schedule.privacy, self.card))
        key = hashlib.sha256(agreed.encode())
        for name, own in holders.items():
            arrays = own.features, own.labels, own.weights, own.folds
            key.update(b"".join([name.encode(), *(array.tobytes() for array in arrays)]))
        return key.hexdigest()[:16]
