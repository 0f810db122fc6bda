"""Running the pixel head by ONNX Runtime, on one picture at a time.

A head's weights are inputs of these graphs, so one session serves every fold and every round.
`pixels` is [1, side, side, RGB of 0..255], and `patches` is as `patches_in` gives them.
"""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import onnx

from leafcoop.data.examples import Examples
from leafcoop.encoders.cache import Entry, open_cache
from leafcoop.encoders.graph import Graph
from leafcoop.encoders.onnx_runtime import kept_session
from leafcoop.encoders.runtime import patches_of, runs_in_onnx, runtime_for
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError
from leafcoop.sums import Array, Arrays, normalised
from leafcoop.tasks.segmentation.graph import add_shrunk
from leafcoop.tasks.segmentation.pixel_head import add_features, add_logits, weights_of
from leafcoop.tasks.segmentation.tiling import SUMMARY, directions_of, side_for

_Build = Callable[[Graph, Mapping[str, str], int], str]
"""From a graph, its inputs by name and a side in pixels to its one output."""


def patches_in(pixels: Array, encoder: Encoder) -> Array:
    """[1, feature, row, column]. Each patch has length 1."""
    shrunk = _run(_shrunk, encoder.preprocessing.size, {"pixels": pixels})
    return normalised(patches_of(encoder.plain(), shrunk), 1e-12)


def summary_of(patches: Array) -> Array:
    """A unit vector of one length for every encoder, by which a photo of something else is told."""
    mean = patches.mean(axis=(2, 3))[:, :SUMMARY]
    return np.pad(normalised(mean, 1e-12)[0], (0, SUMMARY - mean.shape[1]))


def features_at(head: Arrays, pixels: Array, patches: Array, places: Array) -> Array:
    """What the fine head reads: place, feature. `places` are positions in the flattened picture."""
    side = pixels.shape[1]
    points = (np.stack([places % side, places // side], axis=-1) + 0.5) * (2 / side) - 1
    inputs = {"pixels": pixels, "patches": patches, "points": points[None, None], **weights_of(head)}
    return _run(_features, side, inputs)[0, :, 0].T


def logits_of(head: Arrays, pixels: Array, patches: Array) -> Array:
    """Class, row, column."""
    inputs = {"pixels": pixels, "patches": patches, **weights_of(head)}
    return np.asarray(_run(_logits, pixels.shape[1], inputs)[0])


def segment(encoder: Encoder, arrays: Arrays, picture: Array) -> tuple[Array, float]:
    """By a stored segmenter, as `TiledPredictor` asks."""
    pixels = picture[None].astype(np.float32)
    patches = patches_in(pixels, encoder)
    offset = summary_of(patches) - arrays["centre"]
    distance = np.square(offset).sum() - np.square(directions_of(arrays) @ offset).sum()
    return logits_of(arrays, pixels, patches), float(distance / arrays["reach"][0])


def view(examples: Examples, path: Path, encoder: Encoder) -> tuple[Array, Array, Array]:
    """A training photo's pixels, patches and mask. Each is read once in a run."""
    assert examples.masks
    size, store = encoder.preprocessing.size, examples.pixels
    pixels = store.of([path], side_for(size))
    if encoder.unshade:
        pixels = store.kept((path, size, encoder.unshade), lambda: _without_shade(pixels, encoder))
    patches = store.kept((path, encoder.identity), lambda: _cached_patches(pixels, encoder))
    return pixels, patches.astype(np.float32), examples.masks.of([path], side_for(size))[0]


def _cached_patches(pixels: Array, encoder: Encoder) -> Array:
    """In half precision. An entry has their shape as its features, and their bytes as its fingerprint."""
    plain, digest = encoder.plain(), hashlib.sha256(pixels.tobytes()).digest()
    identity = plain.identity if runs_in_onnx(plain) else runtime_for(plain).identity
    with open_cache(hashlib.sha256(f"patches {identity}".encode()).digest() if identity else None) as cache:
        if (entry := cache.get(digest)) is None:
            patches = patches_in(pixels, encoder).astype("<f2")
            cache.put([(digest, entry := Entry(np.array(patches.shape), patches.tobytes()))])
    return np.frombuffer(entry.fingerprint, "<f2").reshape(entry.features.astype(int))


def count_patch_features(encoder: Encoder) -> int:
    """From a blank picture, read as `view` reads a photo.

    So a farm that lacks PyTorch for `--shade` says so at the start. Under noise, a later failure is silent.
    """
    side = side_for(encoder.preprocessing.size)
    blank = np.zeros((1, side, side, 3), np.uint8)
    blank = _without_shade(blank, encoder) if encoder.unshade else blank
    _, features, rows, _ = patches_in(blank, encoder).shape
    if rows == 1 and encoder.given is not None:
        raise LeafcoopError(f"Segmenting takes a feature map, and {encoder.name} gives one vector a photo.")
    return int(features)


def _without_shade(pixels: Array, encoder: Encoder) -> Array:
    from leafcoop.tasks.segmentation.module import without_shade

    return without_shade(pixels, encoder)


def _shrunk(graph: Graph, inputs: Mapping[str, str], size: int) -> str:
    return add_shrunk(graph, inputs["pixels"], size)


def _features(graph: Graph, inputs: Mapping[str, str], side: int) -> str:
    return add_features(graph, inputs["pixels"], inputs["patches"], inputs, side, inputs["points"])


def _logits(graph: Graph, inputs: Mapping[str, str], side: int) -> str:
    return add_logits(graph, inputs["pixels"], inputs["patches"], inputs, side)


def _run(build: _Build, side: int, inputs: Arrays) -> Array:
    session = kept_session(_model, build, side, tuple((name, array.shape) for name, array in inputs.items()))
    floats = {name: np.ascontiguousarray(array, np.float32) for name, array in inputs.items()}
    return np.asarray(session.run(None, floats)[0])


def _model(build: _Build, side: int, shapes: tuple[tuple[str, tuple[int, ...]], ...]) -> onnx.ModelProto:
    graph = Graph()
    inputs = {name: graph.input(name, np.float32, shape) for name, shape in shapes}
    return graph.model({"output": build(graph, inputs, side)})
