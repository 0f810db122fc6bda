"""What `--quality field` gives: at member farms, at new sites and under noise, and what its encoder costs.

Only PlantDoc's test part is scored in float32, as `evaluate` does. Other photos are in 8 bits, for speed.
"""

import json
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import photo_sets

import leafcoop
from leafcoop.config import FIELD, TrainConfig, make_config
from leafcoop.data.dataset import Dataset, load_for_training, subset, unsplit, without_ignored
from leafcoop.data.examples import Examples
from leafcoop.data.folders import read_farms
from leafcoop.data.labels import Labels, read_labels
from leafcoop.data.pictures import decode, squash
from leafcoop.encoders.embedding import embedded_by
from leafcoop.encoders.onnx_runtime import run_encoder
from leafcoop.encoders.spec import find_encoder
from leafcoop.federation.run import train_dataset
from leafcoop.model.shortlist import shortlisted
from leafcoop.tasks.classification.domain_shift import adapt_head
from leafcoop.tasks.classification.head import Head
from leafcoop.tasks.classification.model import ClassModel
from leafcoop.tasks.classification.start import start_model

_PLAIN = TrainConfig(quality=FIELD, masking=False)
_SITES = (("farm1",), ("farm2", "farm4"), ("farm3",))
"""All of farm 4's photographs are among farm 2's."""


def plantdoc(data: Path, runs: int) -> dict[str, object]:
    folder, labels = data / "plantdoc", data / "plantdoc-labels.toml"
    trained, first = leafcoop.train(folder, labels=labels, quality=FIELD), leafcoop.start(labels)
    shown = {"accuracy", "intervals", "unsure", "calibration_error", "shortlist_coverage", "shortlist_size"}
    found = {
        f"{name}, {crop}": model.evaluate(folder, known_crop=crop == "crop known").model_dump(include=shown)
        for name, model in [("trained", trained.model), ("descriptions alone", first)]
        for crop in ("any crop", "crop known")
    }
    for each in found.values():
        each["intervals"] = each["intervals"]["accuracy"]
    return {"cross-validated on train": trained.findings.shared.accuracy, **found}


def few_photos(data: Path, runs: int) -> dict[str, object]:
    """Every fourth class of PlantDoc has that many training photos. A third of the train part is scored."""
    dataset, labels, _ = photo_sets.plantdoc(data, int8=True, quality=FIELD)
    everyone, found = dataset.everyone, defaultdict(list)
    scored = everyone.photographs % 3 == 0
    for first in range(4):
        rare = everyone.labels % 4 == first
        for count in (0, 3, len(everyone)):
            kept = ~scored & (~rare | (_ranks(everyone, ~scored) < count))
            head = _train(subset(dataset, kept), labels).head()
            accuracies = [_scores(head, everyone[scored & part])[0] for part in (rare, ~rare)]
            found[f"{count} photos: those classes, the rest"].append(accuracies)
    return _means(found)


def noise(data: Path, runs: int) -> dict[str, object]:
    dataset, labels, test = photo_sets.plantdoc(data, int8=True, quality=FIELD)
    rice, rice_labels = photo_sets.rice(data, int8=True, quality=FIELD)
    encoder, found = find_encoder(quality=FIELD), defaultdict(list)
    for run in range(runs):
        held = photo_sets.outer_folds(rice.everyone, run // 5) == run % 5
        for name, training, scored, names in [
            ("PlantDoc", photo_sets.spread(dataset, 10, run), test, labels),
            ("rice", subset(rice, ~held), rice.everyone[held], rice_labels),
        ]:
            training = photo_sets.privately(training, names, encoder.quantised())
            found[f"{name}, descriptions alone"].append(
                _scores(start_model(names, None, None).head(), scored)[0]
            )
            for epsilon in (1, 4):
                config = make_config(quality=FIELD, epsilon=epsilon, masking=False)
                found[f"{name}, ε = {epsilon}"].append(
                    _scores(_train(training, names, config).head(), scored)[0]
                )
    return {
        name: f"{np.mean(each):.3f} ± {np.std(each):.3f}, least {min(each):.3f}"
        for name, each in found.items()
    }


def laboratory_to_field(data: Path, runs: int) -> dict[str, object]:
    """PlantDoc's two parts are the site. Its photos that got no label are scored."""
    bare = read_labels(data / "lab-to-field-labels.toml")
    given = read_labels(data / "plantdoc-labels.toml").descriptions
    labels = bare.model_copy(update={"descriptions": {name: given[name] for name in bare.names}})
    encoder = find_encoder(quality=FIELD).quantised()
    laboratory, field = (
        load_for_training([unsplit(without_ignored(farm, bare))], bare, bare.names, encoder, seed=0)
        for farm in read_farms([data / "plantvillage", data / "plantdoc"])
    )
    found = _at_new_site(_train(laboratory, labels), field.everyone, runs)
    found["names in place of descriptions"] = [_scores(_train(laboratory, bare).head(), field.everyone)]
    return _means(found)


def rice(data: Path, runs: int) -> dict[str, object]:
    dataset, labels = photo_sets.rice(data, int8=True, quality=FIELD)
    everyone, bare, found = dataset.everyone, labels.without_crops_or_descriptions(), defaultdict(list)
    findings = train_dataset(dataset, labels, find_encoder(quality=FIELD), _PLAIN).findings
    members = {
        name: [getattr(each, kind).photograph_accuracy for kind in ("shared", "personal", "alone")]
        for name, each in {"all": findings, **findings.farms}.items()
    }
    for site in _SITES:
        rows = np.concatenate([np.arange(len(everyone))[dataset.rows[name]] for name in site])
        own = everyone[rows[np.unique(everyone.photographs[rows], return_index=True)[1]]].reweighted()
        others = subset(dataset, ~np.isin(everyone.photographs, own.photographs))
        model = _train(others, labels)
        for name, each in _at_new_site(model, own, runs).items():
            found[name].append(np.mean(each, axis=0))
        found["not adapted, on all of the farm's classes"].append(_scores(model.head(), own))
        shared = own[model.head().learnt[own.labels]]
        found["names in place of descriptions"].append(_scores(_train(others, bare).head(), shared))
    return {
        "members by photograph: shared, personal, alone": members,
        "most bytes sent by a farm, before masking": max(farm.bytes_sent for farm in findings.farms.values()),
        "left out, not adapted": [each[0] for each in found["not adapted"]],
        "left out, mean": _means(found),
    }


def precision(data: Path, runs: int) -> dict[str, object]:
    """On one core. The image tower in 8 bits against the published weights in PyTorch's float32."""
    import torch
    import transformers

    from leafcoop.encoders.devices import EXACT
    from leafcoop.encoders.pytorch import Network

    torch.set_num_threads(1)
    dataset, labels, test = photo_sets.plantdoc(data, int8=True, quality=FIELD)
    half, encoder = subset(dataset, dataset.everyone.photographs % 2 == 0), find_encoder(quality=FIELD)
    small, published = Network(find_encoder(), EXACT), Network(encoder, EXACT)
    published.body = transformers.AutoModel.from_pretrained(encoder.source()).vision_model.eval()

    def batches(examples: Examples) -> list[np.ndarray]:
        pixels = np.array([squash(decode(path.read_bytes(), at_least=224), 224) for path in examples.paths])
        return np.array_split(pixels, -(-len(pixels) // 4))

    def exactly(examples: Examples) -> Examples:
        return replace(examples, features=np.vstack([*map(published.features, batches(examples))]))

    seconds = np.zeros(2)
    for number, batch in enumerate(batches(test[:68])):
        times = [time.process_time()]
        small.features(batch)
        times.append(time.process_time())
        for each in batch:
            run_encoder(encoder, "features", each[None], 1, int8=True)
        seconds += np.diff([*times, time.process_time()]) * (number > 0)
    found: dict[str, object] = {"seconds for 64 photos: DINOv2-small in float32, the tower": seconds.tolist()}
    for name, training, scored in [
        ("int8", half, embedded_by(encoder.quantised(), test)),
        ("float32", replace(half, everyone=exactly(half.everyone)), exactly(test)),
    ]:
        trained = train_dataset(training, labels, encoder, _PLAIN, compare=False)
        first = start_model(labels, None, None).head()
        found[f"{name}: cross-validated, test, descriptions alone"] = [
            trained.findings.shared.photograph_accuracy,
            _scores(trained.model.head(), scored)[0],
            _scores(first, training.everyone)[0],
        ]
    return found


def _train(dataset: Dataset, labels: Labels, config: TrainConfig = _PLAIN) -> ClassModel:
    return train_dataset(dataset, labels, find_encoder(quality=FIELD), config, compare=False).model


def _at_new_site(model: ClassModel, site: Examples, draws: int) -> dict[str, list[list[float]]]:
    """Scored on the classes of which the members have photos, though the model may answer with any."""
    head, found = model.head(), defaultdict(list)
    scored = head.learnt[site.labels]

    def adapted(own: Examples, unlabelled: Examples) -> Head:
        return adapt_head(
            head, model.statistics, model.card.settings, own.reweighted(), unlabelled.features
        ).head

    found["descriptions alone"].append(
        _scores(start_model(model.card.labels, None, None).head(), site[scored])
    )
    found["not adapted"].append(_scores(head, site[scored]))
    found["no labels"].append(_scores(adapted(site[:0], site), site[scored]))
    for draw in range(draws):
        order = np.random.default_rng(draw).permutation(len(site))
        shuffled, kept = site[order], scored[order]
        for count in (1, 5):
            chosen = kept & (_ranks(shuffled, kept) < count)
            rest = shuffled[kept & ~np.isin(shuffled.photographs, shuffled.photographs[chosen])]
            for name, loose in [("", shuffled[~chosen]), (", no unlabelled photos", site[:0])]:
                found[f"{count} a class{name}"].append(_scores(adapted(shuffled[chosen], loose), rest))
    return found


def _ranks(examples: Examples, among: np.ndarray) -> np.ndarray:
    """How many earlier rows `among` these have each row's class."""
    members = np.eye(examples.labels.max() + 1)[examples.labels] * among[:, None]
    return (members.cumsum(axis=0) - members)[np.arange(len(examples)), examples.labels]


def _scores(head: Head, test: Examples) -> list[float]:
    """By photograph: accuracy, the shortlist's coverage and size, and the share that is unsure."""
    found = head.predict(test.features)
    listed = shortlisted(found.probabilities, head.shortlist_threshold)
    each = (
        found.labels == test.labels,
        listed[np.arange(len(test)), test.labels],
        listed.sum(axis=1),
        found.unsure,
    )
    return [float(np.average(values, weights=test.weights)) for values in each]


def _means(found: dict[str, list[list[float]]]) -> dict[str, object]:
    return {name: np.mean(each, axis=0).round(3).tolist() for name, each in found.items()}


if __name__ == "__main__":
    parts = {f.__name__: f for f in (plantdoc, few_photos, noise, laboratory_to_field, rice, precision)}
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--runs", type=int, default=3, help="draws of noise, or of a site's labels")
    given = parser.parse_args()
    for part in given.parts:
        print(json.dumps({part: parts[part](given.data, given.runs)}, ensure_ascii=False), flush=True)
