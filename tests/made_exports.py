"""Exported models small enough to build by hand. They judge by colour, and keep to `field.contract`."""

import io
import json

import made
import made_masks
import numpy as np
import onnx
import onnx.parser
from PIL import Image

from leafcoop.data import quality
from leafcoop.export.contract import KEY, Contract, Hints, Masks
from leafcoop.model.diagnosis import LEAST_CONFIDENCE, LEAST_LEAD

SIDE = 56
SCRIPT = "<script>window.hacked=1</script>"
CLASSES = {"rust": made.COLOURS["rust"], "healthy": made.COLOURS["healthy"], SCRIPT: made.COLOURS["mildew"]}
STRANGE = (20, 40, 230)
BETWEEN = (116, 120, 40)
"""Halfway from rust to healthy."""

_DISTANCES = """
    bytes = Cast <to = 1> (pixels)
    planes = Transpose <perm = [0, 3, 1, 2]> (bytes)
    pooled = AveragePool <kernel_shape = [CELL, CELL], strides = [CELL, CELL]> (planes)
    rows = Unsqueeze (pooled, one)
    apart = Sub (rows, colours)
    distances = ReduceL2 <keepdims = 0> (apart, two)
    means = ReduceMean <keepdims = 0> (distances, grid)
    nearest = ReduceMin <keepdims = 0> (means, one)
    strangeness = Div (nearest, reach)
"""
_CLASSIFIER = """
    (float[1, COUNT] probabilities, float[1] strangeness, bool[1] unsure, float[1, COUNT, 4, 4] evidence) {
    DISTANCES
    scores = Div (means, scale)
    probabilities = Softmax (scores)
    unsure = Greater (nearest, reach)
    cells = Div (distances, wide)
    evidence = Exp (cells)
    features = LpNormalization (means)
}"""
_SEGMENTER = (
    "(float[1, COUNT, SIDE, SIDE] logits, float[1] strangeness) { DISTANCES logits = Div (distances, scale) }"
)


def classifier(folder, classes=CLASSES, encoder_bytes=0):
    """`encoder_bytes` of weights that do nothing stand for a large encoder."""
    path = _write(folder, _CLASSIFIER, SIDE // 4, classes, None) / "model.onnx"
    if encoder_bytes:
        model, weights = onnx.load(path), np.random.default_rng(0).integers(0, 256, encoder_bytes, np.uint8)
        model.graph.initializer.insert(0, onnx.numpy_helper.from_array(weights, "weights"))
        model.graph.node.insert(0, onnx.helper.make_node("Shape", ["weights"], ["unused"]))
        onnx.save(model, path)
    return folder


def segmenter(folder):
    colours = [(225, 220, 205), (55, 140, 50), (125, 75, 30)]
    masks = Masks(
        tile=(64, 48),
        colours=made_masks.MASK_COLOURS.tolist(),
        background=0,
        leaf=(1,),
        stress=(2,),
        least_severity=0.01,
    )
    return _write(folder, _SEGMENTER, 1, dict(zip(made_masks.CLASSES, colours, strict=True)), masks)


def photo(colour, seed=0, size=(160, 120), kind="JPEG", **config):
    """A file's bytes: in focus, and about this colour all over."""
    noise = np.random.default_rng(seed).integers(-30, 31, (size[1] // 2, size[0] // 2, 1))
    picture = Image.fromarray((np.array(colour) + noise).clip(0, 255).astype(np.uint8))
    return encoded(picture.resize(size, Image.Resampling.NEAREST), kind, **config)


def encoded(picture, kind="JPEG", **config):
    file = io.BytesIO()
    picture.save(file, kind, **config)
    return file.getvalue()


def _write(folder, body, cell, classes, masks):
    text = '<ir_version: 9, opset_import: ["": 18]> made (uint8[1, SIDE, SIDE, 3] pixels) => ' + body
    for word, value in {"DISTANCES": _DISTANCES, "COUNT": len(classes), "SIDE": SIDE, "CELL": cell}.items():
        text = text.replace(word, str(value))
    model = onnx.parser.parse_model(text)
    constants = {"one": np.int64([1]), "two": np.int64([2]), "grid": np.int64([2, 3])}
    constants |= {"reach": np.float32(150), "scale": np.float32(-25), "wide": np.float32(-90)}
    constants["colours"] = np.float32([*classes.values()]).reshape(1, -1, 3, 1, 1)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.array(v), k) for k, v in constants.items())
    contract = Contract(
        task="masks" if masks else "classes",
        classes=tuple(classes),
        side=SIDE,
        least_confidence=LEAST_CONFIDENCE,
        least_lead=LEAST_LEAD,
        hints=Hints(**{name: getattr(quality, name.upper()) for name in Hints.model_fields}),
        masks=masks,
        privacy=("No noise was added.",),
        crops={"bean": (0, 2)} if classes is CLASSES else {},
        described_only=(2,) if classes is CLASSES else (),
        encoder=f"distances to {[*classes.values()]}",
    )
    onnx.helper.set_model_props(model, {KEY: json.dumps(contract.model_dump())})
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    return folder
