"""A training run's sums over the network: a round may be asked for again, and a farm's SGD may diverge."""

from leafcoop.federation.aggregation import Sum
from leafcoop.federation.divergence import DIVERGED, Diverged
from leafcoop.federation.schedule import TrainingSchedule
from leafcoop.network.hub.aggregation import NetworkAggregator
from leafcoop.network.hub.members import editing_members
from leafcoop.network.hub.run_record import Pending
from leafcoop.privacy.cohorts import refined
from leafcoop.privacy.secure_aggregation import Aborted
from leafcoop.sums import Arrays


class TrainingAggregator(NetworkAggregator):
    _schedule: TrainingSchedule

    def collect(self, number: int, sent: Arrays) -> Sum:
        cohort = self._run.record.summed
        try:
            summed = super().collect(number, sent)
        except Aborted:
            self._raise_if_diverged(number, cohort)
            raise
        self._raise_if_diverged(number, cohort)
        self._allow_again(number)
        self._remember(summed.farms)
        return summed

    def _remember(self, farms: frozenset[str]) -> None:
        """As the farms' ledgers do."""
        offer, before = self._run.offer, self._run.record.groups
        if offer.membership and (groups := refined(before, [farms])) != before:
            with editing_members(self._connections.hub.path) as members:
                exact = () if offer.privacy.noise else offer.membership.exact(farms)
                members.terms.update({name: offer.membership.terms[name] for name in exact})
                members.groups[:] = refined(tuple(members.groups), [exact])
            self._run.update(groups=groups)

    def _allow_again(self, number: int) -> None:
        """Each model that is validated takes a release of its own, even if two are the same."""
        pending = self._run.record.pending
        if self._schedule.rounds[number].validation and pending and pending.release.round == number:
            release = pending.release.model_copy(update={"generation": pending.release.generation + 1})
            self._run.update(pending=Pending(release=release))

    def _raise_if_diverged(self, number: int, cohort: tuple[str, ...] | None) -> None:
        """That farm stays in the cohort, for the rounds that remain."""
        causes = self._run.record.left_out
        said = any(causes.get(name, "").startswith(DIVERGED) for name in self._connections.faults)
        if said and self._can_diverge(number):
            self._run.update(summed=cohort)
            self._allow_again(number)
            raise Diverged(self._schedule.plan.recipe.rate)

    def _can_diverge(self, number: int) -> bool:
        """No honest farm says so in any other round, where it is a refusal like the rest."""
        schedule, current = self._schedule, self._schedule.rounds[number]
        has_trained_weights = current.kind == "update" or current.after_training
        return schedule.context.uses_sgd and not schedule.privacy.noise and has_trained_weights
