"""Weight-only int8 quantisation of a graph, and its check against the original."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from pydantic import BaseModel

from leafcoop.data.pictures import squash
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.export.layout import HEAD
from leafcoop.export.runtime import ExportedModel
from leafcoop.model.diagnose import pictures_of
from leafcoop.sums import Array, Arrays

LEAST_PHOTOS = 20
MOST_PHOTOS = 200
MOST_CHANGED = 0.01
MOST_WAVERING = 0.05
_LEAST_WEIGHTS = 1 << 14
"""Smaller layers save little, and are the most easily hurt."""
_BLOCK = 64
"""Against one scale for each output, this halves the error of the features, for 5% more bytes."""
_MEASURED = {"841979360ebc5a2880fca1c78ec69e7b8449f55957dc10102004b6985682bbd2"}  # DINOv2-small
"""The digests of the encoders whose int8 form docs/export.md compares with the original."""


class Check(BaseModel, frozen=True):
    """The int8 form against the original."""

    photos: int
    """Those that the original finds like its training photos. The rest say little, and are not counted."""
    changed: float
    """The share of photos with another label, unless both forms are unsure; for masks, 1 - their mean IoU."""
    wavering: float
    """The share of photos of which only one form is unsure."""
    passed: bool
    summary: str


def is_known_safe(encoder: Encoder) -> bool:
    """Whether int8 needs no check on photos. Eight bits ruin some networks, and training makes a new one."""
    return encoder.digest in _MEASURED and not encoder.tuned


def quantised(graph: onnx.ModelProto) -> onnx.ModelProto:
    """The large layers' weights as symmetric int8, with a scale for each block of an output's weights.

    Activations stay in float32: a vision transformer has a few so large that bytes would lose the rest.
    Runtimes turn the bytes back into floats as they load, so the file is smaller and the speed is the same.
    """
    small = onnx.ModelProto()
    small.CopyFrom(graph)
    axes = {node.input[1]: axis for node in small.graph.node if (axis := _output_axis(node)) is not None}
    nodes, constants = [], []
    for tensor in small.graph.initializer:
        name = tensor.name
        if name not in axes or name.startswith(HEAD) or tensor.data_type != onnx.TensorProto.FLOAT:
            continue
        weights = numpy_helper.to_array(tensor)
        if weights.size < _LEAST_WEIGHTS or weights.ndim < 2:
            continue
        blocks, within = _in_blocks(weights, axes[name] % weights.ndim)
        scale = np.maximum(np.abs(blocks).max(axis=within, keepdims=True) / 127, np.finfo(np.float32).tiny)
        tensor.CopyFrom(numpy_helper.from_array(np.rint(blocks / scale).astype(np.int8), f"{name}.bytes"))
        constants += [
            numpy_helper.from_array(scale, f"{name}.scale"),
            numpy_helper.from_array(np.array(weights.shape, np.int64), f"{name}.shape"),
        ]
        nodes += [
            helper.make_node("Cast", [tensor.name], [f"{name}.steps"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Mul", [f"{name}.steps", f"{name}.scale"], [f"{name}.blocks"]),
            helper.make_node("Reshape", [f"{name}.blocks", f"{name}.shape"], [name]),
        ]
    small.graph.initializer.extend(constants)
    small.graph.ClearField("node")
    small.graph.node.extend([*nodes, *graph.graph.node])
    return small


def _in_blocks(weights: Array, outputs: int) -> tuple[Array, tuple[int, ...]]:
    """The same values, and the axes that one scale covers. A convolution has one block for each output."""
    if weights.ndim > 2 or weights.shape[1 - outputs] % _BLOCK:
        return weights, tuple(at for at in range(weights.ndim) if at != outputs)
    if outputs:
        return weights.reshape(-1, _BLOCK, weights.shape[1]), (1,)
    return weights.reshape(len(weights), -1, _BLOCK), (2,)


def _output_axis(node: onnx.NodeProto) -> int | None:
    """Of the weights that are a layer's second input."""
    transposed = any(each.name == "transB" and each.i for each in node.attribute)
    return {"Conv": 0, "MatMul": -1, "Gemm": 0 if transposed else -1}.get(node.op_type)


def check(
    original: ExportedModel, small: ExportedModel, paths: Sequence[Path], problems: list[Problem]
) -> Check:
    """On at most MOST_PHOTOS of `paths`, evenly spread."""
    spread = np.linspace(0, len(paths) - 1, min(len(paths), MOST_PHOTOS)).round().astype(int)
    diagnoser, side = original.diagnoser, original.contract.side
    differences, wavered = [], []
    for _, picture in pictures_of([paths[at] for at in spread], diagnoser, problems, "Checking int8"):
        pixels = np.asarray(squash(picture, side))
        before = original.run(pixels)
        if before["strangeness"] <= 1:
            after = small.run(pixels)
            differences.append(diagnoser.disagreement(before, after))
            wavered.append(_unsure(before) != _unsure(after))
    if (photos := len(wavered)) < LEAST_PHOTOS:
        raise LeafcoopError(
            f"--int8: {photos} of these photos can be read and are like the training photos. "
            f"The check needs {LEAST_PHOTOS} or more."
        )
    apart, among = np.sum(differences, axis=0)
    changed, wavering = float(np.mean(apart[among > 0] / among[among > 0])), float(np.mean(wavered))
    return Check(
        photos=photos,
        changed=changed,
        wavering=wavering,
        passed=changed <= MOST_CHANGED and wavering <= MOST_WAVERING,
        summary=f"On {photos} photos it changed {changed:.1%} of {diagnoser.compared} "
        f"(limit {MOST_CHANGED:.0%}), and whether the model is unsure on {wavering:.1%} "
        f"(limit {MOST_WAVERING:.0%}).",
    )


def _unsure(outputs: Arrays) -> bool:
    return bool(outputs.get("unsure", outputs["strangeness"] > 1))
