"""A farm's part in a training run, and its models, own report and review afterwards."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter
from safetensors import SafetensorError

from leafcoop.atomic import write_atomically, writing_in
from leafcoop.data.dataset import Dataset
from leafcoop.data.folders import Farm
from leafcoop.encoders.spec import Encoder
from leafcoop.federation.checkpoints import Checkpoints
from leafcoop.federation.client import FarmClient, Memory
from leafcoop.federation.results import FarmData, Outcome, metadata_of, unpack_result
from leafcoop.federation.review import PAIRED, with_review, without_review
from leafcoop.federation.saving import save_keeping_earlier, save_with_report, standing_by
from leafcoop.federation.schedule import TrainingSchedule, build_schedule
from leafcoop.methods import find_method
from leafcoop.model import storage
from leafcoop.model.doubts import DISAGREE
from leafcoop.model.provenance import Provenance
from leafcoop.network.farm import review
from leafcoop.network.farm.home import CANDIDATE, MODEL, PERSONAL, sent_messages
from leafcoop.network.farm.installing import WAIT_SECONDS
from leafcoop.network.farm.own_noise import with_own_noise
from leafcoop.network.farm.participation import Participation, Prepared, described
from leafcoop.network.farm.review import FarmReview
from leafcoop.network.messages import Question
from leafcoop.privacy.cohorts import Groups
from leafcoop.privacy.phones.statement import PhoneUse
from leafcoop.privacy.secure_aggregation import Refused
from leafcoop.progress import announce
from leafcoop.report.findings import Findings
from leafcoop.report.page import render
from leafcoop.sums import Arrays

Tell = Callable[[str], None]


@dataclass(frozen=True)
class _Result:
    outcome: Outcome
    client: FarmClient
    prepared: Prepared
    in_sums: bool
    folder: Path
    """The home, or the candidate's folder in it."""


class TrainingParticipation(Participation):
    def schedule(self, encoder: Encoder | None = None) -> TrainingSchedule:
        schedule = build_schedule(self.offer.plan, self.offer.privacy, encoder)
        schedule = with_review(schedule, len(self.offer.roster), self._review_upload)
        return (
            with_own_noise(schedule, self.offer, self.policy, self.home.path) if self.adds_noise else schedule
        )

    def memory(self) -> Memory:
        """On disk, so that it outlasts a restart. Earlier runs' are of no more use."""
        own = self.home.path / "memory" / self.offer.digest().hex()[:16]
        for other in set(own.parent.glob("*")) - {own}:
            shutil.rmtree(other, ignore_errors=True)
        return Memory.kept_in(Checkpoints(own))

    def _completed(self, dataset: Dataset, farm: Farm) -> Dataset:
        return find_method(self.offer.plan.method).prepare(dataset, [farm], self.offer.plan.recipe)

    def keep_result(
        self, client: FarmClient, prepared: Prepared, question: Question, body: bytes, tell: Tell
    ) -> Path:
        """Save the shared model and the personal one, and return the path of the farm's own report."""
        outcome = self._outcome(client, prepared, question, body)
        findings, folder = outcome.findings(blind=True), self.home.path / (CANDIDATE if question.hold else "")
        with writing_in(folder / MODEL, WAIT_SECONDS):
            if question.hold:
                shutil.rmtree(folder / PERSONAL, ignore_errors=True)
                storage.save(outcome.model, folder / MODEL)
                tell(
                    f"The new model is only a candidate, in {folder / MODEL}. This farm keeps the one it has."
                )
                report = folder / MODEL
            else:
                report = save_with_report(outcome.model, findings, folder / MODEL, bounded=True)
        if not len(prepared.examples):
            return report
        result = _Result(outcome, client, prepared, question.summed and not self.adds_noise, folder)
        try:
            scores = self._keep_scores(result)
            self._review(upload=scores).keep(self.home.path)
            self._keep_personal(result, findings, tell)
            return self._look_over(result, scores, tell)
        except Exception as error:
            if not self.is_private:
                raise
            # The hub chose the arrays, so a refusal would tell it, free of charge, that there are photos.
            tell(f"The shared model is saved, but this farm's own model or report failed: {described(error)}")
            return report

    def _outcome(self, client: FarmClient, prepared: Prepared, question: Question, body: bytes) -> Outcome:
        offer, schedule, ledger = self.offer, client.schedule, self.ledger()
        assert isinstance(schedule, TrainingSchedule)
        schedule = without_review(schedule)
        try:
            state, further = unpack_result(schedule, body), metadata_of(body)
            own = [each.summed for each in ledger.history().sums if each.run == offer.run]
            made = TypeAdapter(Provenance | None).validate_json(further.get("provenance", "null"))
            made = made or Provenance.now(own[0] if own else offer.roster, offer.run)
            groups = TypeAdapter(Groups).validate_json(further.get("groups", "[]"))
            phones = TypeAdapter(PhoneUse | None).validate_json(further.get("phones", "null"))
            cost = max(question.cost, ledger.run_cost(offer.run))
            card = offer.card(
                schedule.context.method, question.farms, cost, made, (*groups, *map(tuple, own)), phones
            )
            outcome = Outcome(schedule, state, card.model_copy(update={"encoder": prepared.encoder}))
            outcome.model  # noqa: B018 (it is made here, so that a fault is the hub's)
        except (SafetensorError, ValueError, LookupError, TypeError) as error:
            raise Refused(f"The hub's model does not fit the run: {str(error)[:300]}") from None
        return outcome

    def _keep_personal(self, result: _Result, shared: Findings, tell: Tell) -> None:
        spelt, folder = (
            result.outcome.model.with_card(labels=result.prepared.labels),
            result.folder / PERSONAL,
        )
        if made := spelt.personal(result.prepared.examples, result.client.name):
            personal, advice = made
            with writing_in(folder, WAIT_SECONDS):
                announce(save_keeping_earlier(personal, standing_by(shared), folder, bounded=True))
            if result.folder == self.home.path:
                tell(f"{advice} It is in {folder if advice.use == 'personal' else result.folder / MODEL}")

    def _keep_scores(self, result: _Result) -> Arrays:
        """And compare the model with the published one, if the run asks for that and the farm has it."""
        home, offer, outcome, own = self.home.path, self.offer, result.outcome, result.prepared.examples
        if not offer.plan.review:
            return {}
        labels = result.prepared.labels.only(offer.labels.names)
        held_out = outcome.schedule.context.task.held_out_scores(outcome, own, result.in_sums)
        if self.adds_noise:  # a later review with noise must not use scores that depend on other files
            held_out = np.full(len(own), np.nan)
        review.keep_scores(home, outcome.model, own, labels, held_out)
        if not (offer.plan.compared_with and (home / MODEL / storage.CARD).exists()):
            return {}
        published = storage.load(home / MODEL)
        if storage.digest_of(published) != offer.plan.compared_with or published.card.task != offer.plan.task:
            return {}
        models, seed = (published, outcome.model), None if self.is_private else offer.plan.seed
        return {PAIRED: review.paired_scores(home, result.client.name, models, own, labels, seed=seed)}

    def _look_over(self, result: _Result, scores: Arrays, tell: Tell) -> Path:
        """Write the farm's own report, and what it has for the review."""
        home, offer, own, name = self.home.path, self.offer, result.prepared.examples, result.client.name
        sent = sum(entry.size for entry in sent_messages(home) if entry.run == offer.run)
        memory, model = result.client.memory.before(len(result.outcome.schedule.rounds)), result.outcome.model
        farms = {name: FarmData(own, own, memory, sent, result.in_sums)}
        # Under noise no figure of the other farms was released, so the overall ones are this farm's.
        outcome = replace(result.outcome, farms=farms, everyone=own if offer.privacy.noise else None)
        doubts = tuple(model.doubts(own, name, in_sums=result.in_sums))
        update = {"own_report_of": name, "problems": tuple(result.prepared.problems), "doubts": doubts}
        findings = outcome.findings(blind=True).model_copy(update=update)
        page, path = render(findings).encode(), result.folder / storage.REPORT
        review.keep_own_file(home, storage.digest_of(model), storage.REPORT, page)
        write_atomically(path, page, secret=True)
        sole = None if self.is_private or not result.in_sums else model.classes_only_from(own)
        for doubt in doubts:
            tell(f"Warning: {doubt.message}" if doubt.kind == DISAGREE else doubt.message)
        if sole:
            tell(f"Warning: no other farm has photos of {', '.join(sole)}, so those sums are its own.")
        upload = scores if self.is_private else {**scores, **self._counts(result, findings)}
        self._review(upload=upload, doubts=doubts, sole_classes=sole).keep(home)
        return path

    def _counts(self, result: _Result, findings: Findings) -> Arrays:
        """Without masks the hub would see whose doubts they are, so those take consent too."""
        offer, policy, name = self.offer, self.policy, result.client.name
        doubts = review.doubt_counts(findings.doubts if offer.privacy.masked or policy.share_doubts else ())
        return {
            "doubts": doubts,
            "named": np.array([each == name for each in sorted(offer.roster)])
            * doubts[0]
            * policy.share_doubts,
            "unlisted": np.array(
                [any(each.kind == "unknown_labels" for each in result.prepared.problems)], float
            ),
            "holders": (result.prepared.examples.by_class(offer.plan.classes) > 0).astype(float),
            **(review.shared_scores(findings.farms[name]) if policy.share_scores else {}),
        }

    def _review(self, upload: Arrays, **found: object) -> FarmReview:
        arrays = {name: array.tolist() for name, array in upload.items()}
        return FarmReview.model_validate(
            {"run": self.offer.run, "offer": self.offer.digest(), "upload": arrays, **found}
        )

    def _review_upload(self) -> Arrays:
        found = FarmReview.latest(self.home.path)
        upload = found.upload if found and found.offer == self.offer.digest() else {}
        # Its zeros would leave the others' answers bare.
        if not (upload or self.is_private or self.policy.sponsor_only):
            raise Refused("It has not looked over this run's model.")
        return {name: np.array(values, float) for name, values in upload.items()}
