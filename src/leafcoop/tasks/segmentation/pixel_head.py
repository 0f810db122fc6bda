"""The pixel head, as ONNX operators: a class for each pixel, from an encoder's patches and nearby colours.

A linear *coarse* head scores each patch for the classes, and for the patches' first principal components. A
linear *fine* head then reads fixed random features of those scores and of the colours, which is what puts
edges inside a patch. `closed_form.py` fits both.
Round-based methods add the logits of a *refiner*. `head_module.py` is the same head in PyTorch.

Throughout, `pixels` is float32 [1, side, side, RGB of 0..255], `patches` is [1, feature, row, column] with
each patch of length 1, and `weights` names the graph's values for the arrays of `weights_of`.
"""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from leafcoop.encoders.graph import Graph
from leafcoop.sums import Array, Arrays, Shapes, strip_prefix

UNITS = 256
POOLS = (1, 3, 8, 24)
COLOURS = 3 * (1 + len(POOLS))
NORM_EPSILON = 1e-5
"""Of the refiner's BatchNorm."""

_SHIFT = 0.6
_COLOUR = np.array([[0.5, 0.5, 0.5, -7], [6, -6, 0, 0], [0, -2, 2, 0.8]], np.float32)
"""From log RGB: brightness and two ratios that light does not change, each varying by about 1 over leaves."""
BANDS = 16
"""A picture is worked through in bands, whose features stay in the processor's cache."""

_Weights = Mapping[str, str]


def head_shapes(classes: int, features: int, units: int = UNITS, components: int = 0) -> Shapes:
    """Each matrix has a last column for its bias."""
    inputs = COLOURS + classes + components
    return {
        "coarse": (classes + components, features + 1),
        "projection": (units, inputs + 1),
        "fine": (classes, inputs + units + 1),
    }


def as_scores(rows: Array) -> Array:
    """The rows of a coarse head whose scores are those of `rows`. `weights_of` doubles and shifts them."""
    return np.column_stack([rows[:, :-1] / 2, (rows[:, -1] + _SHIFT) / 2])


def pooled_side(side: int, pool: int) -> int:
    """The nearest side that divides the picture's, so that every cell has the same size."""
    return min((n for n in range(3, side + 1) if side % n == 0), key=lambda n: abs(side / n - pool))


def weights_of(head: Arrays) -> dict[str, Array]:
    """A stored head's layers, as the kernels and biases of 1 by 1 convolutions. It may lack `fine`."""
    coarse, projection = head["coarse"], head["projection"]
    inputs = projection.shape[1] - 1
    layers = {
        "scores": (2 * coarse[:, :-1], 2 * coarse[:, -1] - _SHIFT),
        "units": (projection[:, :-1], projection[:, -1]),
    }
    if (fine := head.get("fine")) is not None:
        layers["from_inputs"] = fine[:, :inputs], np.zeros(len(fine))
        layers["from_units"] = fine[:, inputs:-1], fine[:, -1]
    if refiner := strip_prefix("refiner", head):
        for name in ("patches", "first", "second", "output"):
            layers[name] = refiner[f"{name}.weight"], refiner[f"{name}.bias"]
        # The patches' scale and BatchNorm are folded into their layers.
        kernel, bias = layers["patches"]
        layers["patches"] = kernel * kernel.shape[1] ** 0.5, bias
        kernel, bias = layers["first"]
        scale = refiner["norm.weight"] / np.sqrt(refiner["norm.running_var"] + NORM_EPSILON)
        layers["first"] = (
            kernel * scale[:, None],
            (bias - refiner["norm.running_mean"]) * scale + refiner["norm.bias"],
        )
    weights = {}
    for name, (kernel, bias) in layers.items():
        weights[f"{name}.kernel"] = np.array(kernel.reshape(len(bias), -1, 1, 1), np.float32, order="C")
        weights[f"{name}.bias"] = np.array(bias, np.float32)
    return weights


def add_logits(graph: Graph, pixels: str, patches: str, weights: _Weights, side: int) -> str:
    """[1, class, side, side]."""
    enlarged = (add_resize(graph, grid, side) for grid in _grids(graph, pixels, patches, weights, side))
    inputs, learnt = graph.op("Concat", *enlarged, axis=1), None
    if "patches.kernel" in weights:
        learnt = add_resize(graph, _layer(graph, patches, weights, "patches"), side)
    bands = []
    for top, bottom in pairwise(sorted({side * band // BANDS for band in range(BANDS + 1)})):
        rows = [top], [bottom], [2]
        own = graph.op("Slice", inputs, *rows)
        from_units = _layer(graph, _units(graph, own, weights), weights, "from_units")
        logits = graph.op("Add", _layer(graph, own, weights, "from_inputs"), from_units)
        if learnt:
            hidden = graph.op("Concat", own, graph.op("Slice", learnt, *rows), axis=1)
            for name in ("first", "second"):
                hidden = graph.op("Relu", _layer(graph, hidden, weights, name))
            logits = graph.op("Add", logits, _layer(graph, hidden, weights, "output"))
        bands.append(logits)
    return graph.op("Concat", *bands, axis=2)


def add_features(graph: Graph, pixels: str, patches: str, weights: _Weights, side: int, points: str) -> str:
    """What the fine head reads, [1, feature, 1, point], at `points`: [1, 1, point, x and y from -1 to 1]."""
    read = (
        graph.op("GridSample", grid, points, padding_mode="border")
        for grid in _grids(graph, pixels, patches, weights, side)
    )
    inputs = graph.op("Concat", *read, axis=1)
    return graph.op("Concat", inputs, _units(graph, inputs, weights), axis=1)


def add_resize(graph: Graph, grid: str, side: int) -> str:
    """Bilinearly, from [1, channel, row, column] to `side` rows and columns."""
    # All four sizes: ONNX Runtime's optimiser breaks a Resize that has `axes` and follows a Transpose.
    return graph.op("Resize", grid, "", "", [*graph.shape(grid)[:2], side, side], mode="linear")


def _grids(graph: Graph, pixels: str, patches: str, weights: _Weights, side: int) -> list[str]:
    """The colour, its means at each scale, and the coarse scores. Each covers the picture at its own size."""
    logs = graph.op("Log", graph.op("Add", graph.op("Transpose", pixels, perm=[0, 3, 1, 2]), 12.0))
    colour = graph.op("Conv", logs, _COLOUR[:, :3, None, None], _COLOUR[:, 3])
    grids = [colour]
    for pool in POOLS:
        cell = [side // pooled_side(side, pool)] * 2
        cells = graph.op("AveragePool", colour, kernel_shape=cell, strides=cell) if cell[0] > 1 else colour
        grids.append(graph.op("AveragePool", cells, kernel_shape=[3, 3], pads=[1] * 4))
    return [*grids, _layer(graph, patches, weights, "scores")]


def _units(graph: Graph, inputs: str, weights: _Weights) -> str:
    return graph.op("Relu", _layer(graph, inputs, weights, "units"))


def _layer(graph: Graph, inputs: str, weights: _Weights, name: str) -> str:
    return graph.op("Conv", inputs, weights[f"{name}.kernel"], weights[f"{name}.bias"])
