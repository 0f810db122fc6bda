"""Training and scoring one cell."""

from dataclasses import dataclass
from time import monotonic

from pydantic import BaseModel

from leafcoop.config import HANDING_OVER, Recipe
from leafcoop.data.dataset import Dataset, subset
from leafcoop.data.labels import Labels
from leafcoop.encoders.spec import Encoder, find_encoder
from leafcoop.federation.run import train_dataset
from leafcoop.model.scores import Scores, confusion_counts, score
from leafcoop.options import TrainConfig, make_config
from leafcoop.studies.cells import Cells
from leafcoop.studies.rice.presets import LARGE_ONLY, NETWORKS, Cell, Effort
from leafcoop.studies.rice.results import ALL, Measured
from leafcoop.studies.splits import across_farms, for_tuning, split
from leafcoop.training.search import search


class _Choice(BaseModel):
    encoder: Encoder
    lr: float | None


@dataclass(frozen=True)
class Bench:
    """What all the cells of one model share."""

    dataset: Dataset
    labels: Labels
    frozen: Encoder
    large_farms: tuple[str, ...]
    effort: Effort
    kept: Cells

    def measure(self, cell: Cell) -> Measured:
        began = monotonic()
        dataset, method = split(self.dataset, cell.split, cell.fold), cell.method.removesuffix(LARGE_ONLY)
        if method != cell.method:
            dataset = across_farms(dataset, self.large_farms)
        if method == "oneshot":
            choice, scores, handed_over = _Choice(encoder=self.frozen, lr=None), self._oneshot(dataset), 0
        else:
            choice = self._choose(cell, dataset)
            config = self._options(cell.model, method, choice.lr)
            found = train_dataset(dataset, self.labels, choice.encoder, config, compare=False).findings
            kind = "alone" if method == "alone" else "shared"
            scores = {name: getattr(each, kind) for name, each in {ALL: found, **found.farms}.items()}
            handed_over = found.photos_handed_over
        return Measured(
            **cell._asdict(),
            encoder=choice.encoder.name,
            lr=choice.lr,
            photos_handed_over=handed_over,
            seconds=monotonic() - began,
            scores={name: each for name, each in scores.items() if each},
        )

    def _oneshot(self, dataset: Dataset) -> dict[str, Scores]:
        """It chooses its settings on every fold that it is given, so it is not given the test fold."""
        rest, config = subset(dataset, dataset.everyone.folds != 0), TrainConfig(masking=False)
        head = train_dataset(rest, self.labels, self.frozen, config, compare=False).model.head()
        tests = {name: own[own.folds == 0] for name, own in {ALL: dataset.everyone, **dataset.farms}.items()}
        return {
            name: score(confusion_counts(test, head.predict(test.features)), self.labels.names)
            for name, test in tests.items()
            if len(test)
        }

    def _choose(self, cell: Cell, dataset: Dataset) -> _Choice:
        """One search for each test fold, by FedAvg, serves all the methods that train the same layers.

        Training on the large farms alone has its own, since the others' photos are then all test photos.
        """
        frozen = cell.model == "frozen"
        encoder = self.frozen if frozen else find_encoder(NETWORKS[cell.model], size=self.effort.size)
        if self.effort.lr and cell.model != "adsnn-bo":
            return _Choice(encoder=encoder, lr=self.effort.lr)
        method = "fedbn" if frozen and cell.method in ("fedbn", "moon") else "fedavg"
        scope = LARGE_ONLY if cell.method.endswith(LARGE_ONLY) else ""
        name = cell._replace(method=f"search-{method}{scope}").name
        if choice := self.kept.find(name, _Choice):
            return choice
        config = self._options(cell.model, method, self.effort.lr)
        encoder, config = search(
            for_tuning(dataset), self.labels, encoder, config, self.effort.trials, train=train_dataset
        )
        return self.kept.keep(name, _Choice(encoder=encoder, lr=config.recipe.lr))

    def _options(self, model: str, method: str, lr: float | None) -> TrainConfig:
        recipe: dict[str, object] = {"start": "scratch", "train": "head" if model == "frozen" else "all"}
        if method.startswith("pt-fedavg"):
            method, _, percent = method.rpartition("-")
            recipe["share"] = int(percent) / 100
        if method == "lf-fedavg":
            recipe["large_farms"] = self.large_farms
        return make_config(
            method,
            rounds=self.effort.rounds,
            masking=False,
            hand_over_photos=method in HANDING_OVER,
            recipe=Recipe.model_validate({"lr": lr, **recipe}),
        )
