"""An exported model against Python on PlantDoc, its start and heat maps, and a mosaic of coffee leaves."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import photo_sets
from PIL import Image, ImageFilter

import leafcoop
from leafcoop.data.folders import find_photos
from leafcoop.data.masks import mask_colours
from leafcoop.data.pictures import squash
from leafcoop.model import storage
from leafcoop.model.card import SavedModel
from leafcoop.tasks.segmentation.tiling import TiledPredictor, side_for, tile_starts

MOSAIC = 10_000


def classifier(data: Path, work: Path) -> dict[str, object]:
    model = _plantdoc(data, work)
    test = data / "plantdoc/test"
    exports = {
        "fp32": model.export(work / "fp32", fp32=True),
        "int8": model.export(work / "int8"),
    }
    python = model.diagnose(test)
    figures: dict[str, object] = {"photos": len(python), "accuracy in Python": _accuracy(python)}
    for name, export in exports.items():
        found = leafcoop.load_exported(export.model).diagnose(test)
        pairs = list(zip(python, found, strict=True))
        figures[name] = {
            "precision": export.precision,
            "megabytes": export.bytes / 1e6,
            "accuracy": _accuracy(found),
            "same label as Python": np.mean([a.label == b.label for a, b in pairs]),
            "same unsure as Python": np.mean([a.unsure == b.unsure for a, b in pairs]),
        }
    return figures


def int8(data: Path, work: Path) -> dict[str, object]:
    """The check of `--int8`, for other models of the default encoder, on photos that they did not see."""
    rice, leaves = find_photos([data / "rice/farm3"]), find_photos([data / "coffee/train/images"])[::16]
    masks = [data / "coffee/train/masks" / f"{leaf.stem}_mask.png" for leaf in leaves]
    step = len(rice) // 60
    for farm, files in {"few-rice": rice[::step], "few-coffee": [*leaves, *masks]}.items():
        for file in files:
            (work / farm / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, work / farm / file.parent.name)
    shutil.copy(data / "coffee/labels.toml", work / "few-coffee")
    cases = {
        "coffee segmenter": ("few-coffee", {}, data / "coffee/val/images"),
        "rice, --shade": ("few-rice", {"shade": True}, rice[step // 2 :: step]),
    }
    figures = {}
    for name, (farm, settings, photos) in cases.items():
        model = leafcoop.train(work / farm, **settings).model
        figures[name] = model.export(work / "checked", int8=photos).check.summary
        print(name, figures[name], file=sys.stderr)
    return figures


def start(data: Path, work: Path) -> dict[str, object]:
    """After `classifier`: a new process, and a 12-megapixel photo that no cache holds."""
    with Image.open(find_photos([data / "plantdoc/test"])[0]) as photo:
        photo.resize((4000, 3000)).save(work / "large.jpg", quality=90)
    models = {"fp32": work / "fp32/model.onnx", "int8": work / "int8/model.onnx", "saved": work / "plantdoc"}
    figures = {}
    for name, model in models.items():
        runs = []
        for _ in range(1 if name == "saved" else 3):
            shutil.rmtree(work / "cache", ignore_errors=True)
            runs.append(
                _command("diagnose", model, work / "large.jpg", LEAFCOOP_CACHE=str(work / "cache"))[1]
            )
        figures[name] = {measure: np.median([run[measure] for run in runs]) for measure in runs[0]}
    return figures


def heat(data: Path, work: Path) -> dict[str, object]:
    """After `classifier`: the label's probability when a fifth of each fourth test photo is blurred."""
    model = leafcoop.load_exported(work / "fp32/model.onnx")
    side, random, rows = model.contract.side, np.random.default_rng(0), []
    for path in find_photos([data / "plantdoc/test"])[::4]:
        picture = squash(model.diagnoser.decode(path.read_bytes()), side)
        outputs, blurred = model.run(np.asarray(picture)), picture.filter(ImageFilter.GaussianBlur(10))
        label = outputs["probabilities"].argmax()
        evidence = outputs["evidence"][label]
        hottest = evidence > np.quantile(evidence, 0.8)
        moved = np.roll(hottest, random.integers(len(hottest) // 4, 3 * len(hottest) // 4, 2), (0, 1))
        rows.append([outputs["probabilities"][label]])
        for region in (hottest, moved):
            cover = Image.fromarray(region).resize(picture.size, Image.Resampling.NEAREST)
            rows[-1].append(
                model.run(np.asarray(Image.composite(blurred, picture, cover)))["probabilities"][label]
            )
    names = ("untouched", "the hottest fifth blurred", "the same shape elsewhere blurred")
    return {"photos": len(rows), **dict(zip(names, np.mean(rows, axis=0).tolist(), strict=True))}


def mosaic(data: Path, work: Path, size: int | None, model: Path | None) -> dict[str, object]:
    if model is None:
        model = work / "coffee"
        leafcoop.train(data / "coffee", out=model, size=size)
    truth = _laid_out(data / "coffee/val", work / "mosaic.tif", leafcoop.load(model))
    out, figures = _command("diagnose", model, work / "mosaic.tif", "--out", work / "masks", "--json")
    return figures | _judged(Path(json.loads(out)[0]["mask"]), truth, storage.load(model))


def _judged(mask: Path, truth: np.ndarray, model: SavedModel) -> dict[str, object]:
    """A seam is a line across which the class changes more often than it does across others."""
    with Image.open(mask) as drawn:
        labels = np.asarray(drawn)
    side, figures = side_for(model.card.encoder.preprocessing.size), {}
    canvas = TiledPredictor(None, side, model.segmenters[0]["tile"].tolist()).canvas((MOSAIC, MOSAIC))
    for axis, lines, length in zip((1, 0), ("upright", "level"), canvas, strict=True):
        starts = np.array(tile_starts(length, side))
        edges = np.rint(np.append(starts[1:], starts[:-1] + side) * MOSAIC / length).astype(int) - 1
        changes = (np.diff(labels, axis=axis) != 0).mean(axis=1 - axis)
        for where, shares in {"tiles' edges": changes[edges], "others": np.delete(changes, edges)}.items():
            figures[f"class changes across {lines} lines, {where}: mean, most"] = [
                shares.mean(),
                shares.max(),
            ]
    for at, name in enumerate(model.card.classes):
        figures[f"IoU of {name}"] = ((labels == at) & (truth == at)).sum() / (
            (labels == at) | (truth == at)
        ).sum()
    return figures


def _laid_out(folder: Path, out: Path, model: leafcoop.Model) -> np.ndarray:
    """Columns of leaves, each slid by chance so that no tile is cut to fit them. Returns the true classes."""
    colours, random = np.array(mask_colours(model.card.labels, model.card.classes)), np.random.default_rng(0)
    leaves = []
    for photo in sorted((folder / "images").iterdir()):
        mask = folder / "masks" / f"{photo.stem}_mask.png"
        with Image.open(photo) as picture, Image.open(mask) as drawn:
            classes = (
                np.abs(np.asarray(drawn.convert("RGB"))[:, :, None] - colours).sum(axis=3).argmin(axis=2)
            )
            leaves.append((picture.convert("RGB"), Image.fromarray(classes.astype(np.uint8))))
    whole, truth = Image.new("RGB", (MOSAIC, MOSAIC)), Image.new("L", (MOSAIC, MOSAIC))
    width, height = leaves[0][0].size
    for left in range(-width // 3, MOSAIC, width):
        for top in range(-random.integers(height), MOSAIC, height):
            for canvas, part in zip((whole, truth), leaves[random.integers(len(leaves))], strict=True):
                canvas.paste(part, (left, top))
    whole.convert("RGBA").save(out)  # as mapping programs do, and the dearest form to read
    return np.asarray(truth)


def _plantdoc(data: Path, work: Path) -> leafcoop.Model:
    return leafcoop.train(data / "plantdoc", out=work / "plantdoc").model


def _accuracy(found: Sequence[leafcoop.Diagnosis]) -> float:
    return float(np.mean([Path(each.path).parent.name == each.label for each in found]))


def _command(*arguments: object, **variables: str) -> tuple[bytes, dict[str, float]]:
    """On Linux. The child reads its own peak, since `getrusage` counts its parent too."""
    script = (
        "import atexit, pathlib, sys; from leafcoop.cli.main import main;"
        "atexit.register(lambda: sys.stderr.write(pathlib.Path('/proc/self/status').read_text())); main()"
    )
    began, before = time.perf_counter(), sum(os.times()[2:4])
    run = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(run, env=os.environ | variables, capture_output=True, check=True)
    return done.stdout, {
        "seconds": time.perf_counter() - began,
        "CPU seconds": sum(os.times()[2:4]) - before,
        "peak GB": int(done.stderr.rpartition(b"VmHWM:")[2].split()[0]) * 1024 / 1e9,
    }


if __name__ == "__main__":
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("part", choices=["classifier", "int8", "start", "heat", "mosaic"])
    parser.add_argument("--work", type=Path, required=True, help="a folder for models and pictures")
    parser.add_argument("--size", type=int, help="for mosaic: the encoder's input size")
    parser.add_argument("--model", type=Path, help="for mosaic: a coffee model, in place of training one")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    extra = (given.size, given.model) if given.part == "mosaic" else ()
    print(json.dumps(globals()[given.part](given.data, given.work, *extra), indent=2))
