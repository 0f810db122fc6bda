"""Shade on PlantDoc's test photos, which no setting of the detector was chosen on, but for the part `views`.

area      the renderer's mean shaded area
masks     estimated masks against rendered and real ones, and the unshaded photos that are changed
accuracy  `train` with and without `--shade`, on clear and shaded photos, and what each shade costs
views     narrow shade on the train part, cross-validated, with and without shaded views in the sums
time      CPU time to diagnose a photo with `--shade`, over that without
"""

import json
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import photo_sets
import torch
from PIL import Image

import leafcoop
from leafcoop.config import TrainConfig
from leafcoop.data.examples import FOLDS, Examples, joined
from leafcoop.data.folders import find_photos
from leafcoop.data.stores import PixelStore
from leafcoop.encoders.embedding import embedded_by
from leafcoop.encoders.spec import find_encoder
from leafcoop.federation.run import train_dataset
from leafcoop.model.verdict import paired_counts, verdict_of
from leafcoop.shade import renderer
from leafcoop.shade.detector import ShadeDetector
from leafcoop.shade.estimator import fuse
from leafcoop.shade.renderer import AERIAL, GROUND, VARIED
from leafcoop.sums import Array
from leafcoop.tasks.classification.model import classifier_of

SIDE = 224
NARROW = "narrow, sharp, blue"
# In colour and in penumbra or tilt, these lie outside every style that the renderer has.
EXTREME = {
    NARROW: replace(GROUND, view=(22, 30), penumbra=(0.5 / 224, 1.5 / 224), blue=(0.45, 0.6)),
    "wide, soft, warm": replace(GROUND, view=(3, 5), penumbra=(9 / 224, 12 / 224), blue=(-0.3, -0.15)),
    "slanting, green": replace(GROUND, camera_tilt=(20, 30), green=(0.06, 0.15)),
}
SEEDS = 3


def area(data: Path, scratch: Path) -> dict[str, object]:
    blank, random = np.zeros((64, 64, 3), np.uint8), np.random.default_rng(0)
    return {
        name: np.mean([renderer.render(blank, random, style).mask.mean() for _ in range(2000)]).item()
        for name, style in {"ground": GROUND, "aerial": AERIAL}.items()
    }


def masks(data: Path, scratch: Path) -> dict[str, object]:
    clear, results = _pixels(data / "plantdoc/test"), {}
    for name, style in {"ground": GROUND, "aerial": AERIAL, "varied": VARIED, **EXTREME}.items():
        random = np.random.default_rng(0)
        shaded = [renderer.render(photo, random, style) for photo in clear]
        pixels, true, _, prior = map(np.stack, zip(*shaded, strict=True))
        corrected, detected, confidence = _unshade(pixels)
        estimates = {
            "detector": detected,
            "prior": prior,
            "hybrid": fuse(*map(torch.tensor, (detected, confidence, prior))).numpy(),
            "perturbed": np.stack([renderer.perturbed(mask, random) for mask in true]),
        }
        results[name] = {
            "IoU": {kind: round(np.mean(_iou(mask, true)), 3) for kind, mask in estimates.items()},
            "pixel error": [
                round(np.abs(each - clear.astype(float)).mean(), 1) for each in (pixels, corrected)
            ],
        }
    return results | real(data, scratch) | unshaded(data, scratch)


def real(data: Path, scratch: Path) -> dict[str, object]:
    """Shadows of people, dogs and buildings; none is a panel's."""
    scores = []
    for photo in leafcoop.estimate_shade(data / "shadows/images", out=scratch / "real").photos:
        found = Image.open(photo.mask)
        true = Image.open(next(data.glob(f"shadows/masks/{Path(photo.path).stem}.*"))).convert("L")
        scores += _iou(np.asarray(found)[None] / 255, np.asarray(true.resize(found.size))[None] / 255)
    return {"real": {"IoU": round(np.mean(scores), 3), "each": np.round(scores, 2).tolist()}}


def unshaded(data: Path, scratch: Path) -> dict[str, object]:
    results = {}
    for folder in ("plantdoc/test", "coffee/train/images", "coffee/val/images", "cwfid", "rice/farm1"):
        pixels = _pixels(data / folder)
        corrected, _, confidence = _unshade(pixels)
        changed = int((corrected != pixels).any((1, 2, 3)).sum())
        results[folder] = {
            "photos": len(pixels),
            "changed": changed,
            "given a mask": int((confidence > 0).sum()),
        }
    return {"unshaded": results}


def shaded_sets(data: Path, scratch: Path) -> dict[str, Path]:
    runs = {f"ground, seed {seed}": (GROUND, seed) for seed in range(SEEDS)}
    runs |= {name: (style, 0) for name, style in {"aerial": AERIAL, "varied": VARIED, **EXTREME}.items()}
    runs |= {f"{NARROW}, seed {seed}": (EXTREME[NARROW], seed) for seed in range(1, SEEDS)}
    for name, (style, seed) in runs.items():
        leafcoop.render_shade(data / "plantdoc/test", out=scratch / name, style=style, seed=seed)
    return {name: scratch / name / "shaded" for name in runs}


def accuracy(data: Path, scratch: Path) -> dict[str, object]:
    """The models are given the files alone: no mask and no site file."""
    folders = {"clear": data / "plantdoc/test", **shaded_sets(data, scratch)}
    results = {}
    for name, shade in {"plain": False, "--shade": True}.items():
        model = leafcoop.train(data / "plantdoc", shade=shade).model
        right = {kind: _right(model, folder) for kind, folder in folders.items()}
        results[name] = {kind: _cost(right["clear"], each) for kind, each in right.items()}
    return results


def views(data: Path, scratch: Path) -> dict[str, object]:
    """The views have the very kind of shade that is scored, which is the best case for them."""
    dataset, labels, _ = photo_sets.plantdoc(data)
    encoder = find_encoder().unshading().quantised()
    _, first = np.unique(dataset.everyone.photographs, return_index=True)
    clear = embedded_by(encoder, dataset.everyone[first].reweighted())
    drawn = leafcoop.render_shade(data / "plantdoc/train", out=scratch, style=EXTREME[NARROW]).photos
    pictures = {Path(each.path): Path(each.picture) for each in drawn}
    shaded = embedded_by(encoder, replace(clear, paths=np.array([pictures[each] for each in clear.paths])))
    folds = photo_sets.outer_folds(clear, 0)

    def right(share: float) -> Array:
        """[clear or shaded, photo], when the views have this share of each photograph's weight."""
        hits = np.zeros((2, len(clear)))
        for held_out in (folds == fold for fold in range(FOLDS)):
            parts = [_weighed(clear[~held_out], 1 - share), _weighed(shaded[~held_out], share)]
            rest = joined(parts if share else parts[:1])
            given = replace(dataset, everyone=rest, rows={"farm": slice(0, len(rest))})
            run = train_dataset(given, labels, encoder, TrainConfig(), compare=False)
            head = classifier_of(run.model).head()
            for at, each in enumerate((clear[held_out], shaded[held_out])):
                hits[at, held_out] = head.predict(each.features).labels == each.labels
        return hits

    results = {share: right(share) for share in (0, 0.25, 0.5)}
    return {"photographs": len(clear)} | {
        f"views weigh {share}": {
            "clear": _cost(results[0][0], hits[0]),
            NARROW: _cost(results[0][0], hits[1]),
        }
        for share, hits in results.items()
    }


def _weighed(examples: Examples, share: float) -> Examples:
    return replace(examples, weights=share * examples.weights)


def _right(model: leafcoop.Model, folder: Path) -> Array:
    """1 or 0 for each photo, in order of class and name."""
    found = sorted(model.diagnose(folder), key=lambda each: Path(each.path).parts[-2:])
    return np.array([each.label == Path(each.path).parent.name for each in found], float)


def _cost(clear: Array, shaded: Array) -> str:
    """The accuracy, and the points lost with their paired 95% interval."""
    verdict = verdict_of(paired_counts(shaded, clear, np.ones(len(clear))))
    assert verdict
    low, high = (100 * each for each in verdict.interval)
    return f"{shaded.mean():.1%}, costing {100 * verdict.difference:.1f} ({low:.1f} to {high:.1f})"


def timing(data: Path, scratch: Path) -> dict[str, object]:
    """Each photo is new to the cache. The encoder is loaded before the clock starts."""
    os.environ["LEAFCOOP_CACHE"] = str(scratch / "cache")
    for path in find_photos([data / "plantdoc/test"])[:16]:
        copy = scratch / "farm" / path.parent.name / path.name
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(path.read_bytes())
    shaded = leafcoop.render_shade(find_photos([data / "plantdoc/test"])[::5], out=scratch / "out").photos
    seconds = {}
    for name, shade in {"plain": False, "--shade": True}.items():
        model = leafcoop.train(scratch / "farm", shade=shade).model
        start = time.process_time()
        model.diagnose(scratch / "out/shaded")
        seconds[name] = (time.process_time() - start) / len(shaded)
    return {"CPU seconds a photo": seconds, "ratio": seconds["--shade"] / seconds["plain"]}


def _pixels(folder: Path) -> Array:
    return PixelStore().of(find_photos([folder]), SIDE)


@torch.no_grad()
def _unshade(pixels: Array) -> list[Array]:
    batches = map(ShadeDetector(), torch.tensor(pixels).split(4))
    return [torch.cat(parts).numpy() for parts in zip(*batches, strict=True)]


def _iou(found: Array, true: Array) -> list[float]:
    """For each photo that has shade in either mask, both cut at a half."""
    both, either = (join(found > 0.5, true > 0.5).sum((1, 2)) for join in (np.logical_and, np.logical_or))
    return (both[either > 0] / either[either > 0]).tolist()


if __name__ == "__main__":
    parts = {"area": area, "masks": masks, "accuracy": accuracy, "views": views, "time": timing}
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("part", choices=parts)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(parts[given.part](given.data, Path(folder)), indent=2))
