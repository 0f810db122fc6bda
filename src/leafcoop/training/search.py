"""A Bayesian search for the learning rate and ADSNN-BO's settings, scored on the farms' validation photos."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

from leafcoop.config import DEFAULT_ROUNDS, TrainConfig
from leafcoop.data.dataset import Dataset
from leafcoop.data.labels import Labels
from leafcoop.encoders.adsnn import DEFAULTS
from leafcoop.encoders.spec import Encoder, find_encoder
from leafcoop.errors import LeafcoopError
from leafcoop.progress import show_progress, track

if TYPE_CHECKING:
    from leafcoop.federation.run import Trained

_ADSNN = "untrained:adsnn-bo"
_SETTINGS: dict[str, BaseDistribution] = {
    "width": FloatDistribution(0.25, 1, step=0.25),
    "depth": IntDistribution(1, 5),
    "attention": FloatDistribution(0.125, 0.5, step=0.125),
    "heads": IntDistribution(2, 8, step=2),
}
_MOST_ROUNDS = 20


def search(
    dataset: Dataset,
    labels: Labels,
    encoder: Encoder,
    config: TrainConfig,
    trials: int,
    *,
    train: Callable[..., "Trained"],
) -> tuple[Encoder, TrainConfig]:
    """`best_of` these trials, scored on fold 0. Later scores on that fold are a little optimistic."""

    def score(network: Encoder, tried: TrainConfig) -> float | None:
        found = train(dataset, labels, network, tried, compare=False).findings
        scores = found.shared or found.alone
        return None if scores is None else scores.photograph_accuracy

    return best_of(trials, encoder, config, score)


def best_of(
    trials: int, encoder: Encoder, config: TrainConfig, score: Callable[[Encoder, TrainConfig], float | None]
) -> tuple[Encoder, TrainConfig]:
    """The best of `trials` short runs, proposed by a tree-structured Parzen estimator (Bergstra et al. 2011).

    A trial has a third of the rounds, 20 at most, and its last is scored: at its best round, a rate that
    diverges would score as well as the start. `score` gives None if there are no photos to score.

    The first trial is of the defaults. A rate or a setting that was given stays as it
    is, and the network's settings are searched only where it is trained whole from scratch: otherwise the
    dataset's features belong to the settings that it has.
    """
    recipe = config.recipe.for_tuning(config.method.solver(config), bool(config.noise))
    config = config.model_copy(update={"recipe": recipe})
    space = _space(encoder, config)
    if trials < 1:
        raise LeafcoopError(f"--search {trials}: it needs at least 1 trial.")
    if config.noise:
        raise LeafcoopError("--search reads exact scores, which ε does not cover, so it refuses --epsilon.")
    if not config.in_rounds or (config.method.baseline and not config.rounds):
        raise LeafcoopError("--search needs a round-based --method, such as fedavg.")
    if not space:
        raise LeafcoopError("--search has nothing to choose, since --lr is given. Leave out one of them.")
    rounds = min(-(-(config.rounds or DEFAULT_ROUNDS) // 3), _MOST_ROUNDS)
    failures = []
    with _quietly():
        sampler = optuna.samplers.TPESampler(n_startup_trials=max(3, trials // 4), seed=config.seed % 2**32)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        defaults = DEFAULTS | {"lr": config.recipe.rate}
        study.enqueue_trial({name: defaults[name] for name in space})
        for _ in track(range(trials), "Searching", trials):
            trial = study.ask(space)
            network, tried = _with(trial.params, encoder, config)
            try:
                with show_progress(False):
                    accuracy = score(network, _shortened(tried, rounds))
            except LeafcoopError as error:  # too high a rate diverges, and the sampler should learn that
                failures.append(error)
                study.tell(trial, -1)
                continue
            if accuracy is None:
                raise LeafcoopError(
                    "--search has no validation photos to score. Add photos, or leave it out."
                )
            study.tell(trial, accuracy)
    if len(failures) == trials:
        raise failures[0]
    return _with(study.best_params, encoder, config)


def _space(encoder: Encoder, config: TrainConfig) -> dict[str, BaseDistribution]:
    recipe, (network, *settings) = config.recipe, encoder.name.split(",")
    space: dict[str, BaseDistribution] = {}
    if recipe.lr is None:
        # A head on frozen features bears a higher rate than a network does.
        highest = recipe.rate * (100 if recipe.train == "head" else 3 if recipe.optimiser == "adam" else 30)
        space["lr"] = FloatDistribution(recipe.rate / 3, highest, log=True)
    if network == _ADSNN and (recipe.train, recipe.start) == ("all", "scratch"):
        given = {each.partition("=")[0] for each in settings}
        space |= {name: values for name, values in _SETTINGS.items() if name not in given}
    return space


def _with(chosen: Mapping[str, float], encoder: Encoder, config: TrainConfig) -> tuple[Encoder, TrainConfig]:
    if settings := [f"{name}={chosen[name]:g}" for name in _SETTINGS if name in chosen]:
        encoder = find_encoder(",".join([encoder.name, *settings]), size=encoder.preprocessing.size)
    recipe = config.recipe.model_copy(update={"lr": chosen.get("lr", config.recipe.lr)})
    return encoder, config.model_copy(update={"recipe": recipe})


def _shortened(config: TrainConfig, rounds: int) -> TrainConfig:
    recipe = config.recipe
    if recipe.pool_rounds:
        pool_rounds = max(1, recipe.pool_rounds * rounds // (config.rounds or DEFAULT_ROUNDS))
        recipe = recipe.model_copy(update={"pool_rounds": pool_rounds})
    return config.model_copy(update={"rounds": rounds, "recipe": recipe, "last_round": True})


@contextmanager
def _quietly() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)
