"""Tiled inference: from a picture of any size to a class for each pixel. Nothing here imports PyTorch."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

from leafcoop.data.pictures import squash
from leafcoop.progress import track
from leafcoop.sums import Array, Arrays

SUMMARY = 256
"""The length of the vector by which a segmenter knows a familiar photo."""
FAMILIAR = {"centre": (SUMMARY,), "reach": (1,), "tile": (2,)}
"""What every segmenter keeps of its training photos: their mean summary, an OOD threshold and their size."""
DIRECTIONS = (4, SUMMARY)
"""Of a segmenter's optional `directions`: unit rows, or zeros, along which no distance is counted."""
DECODER_FEATURES = 256
"""Of a pixel in DeepLabV3+'s decoder."""
LARGEST_WHOLE = 8200
"""The longer side of a 50-megapixel photo. A larger picture is taken for a drone's mosaic."""
_STRIDE = 0.75
_CLEARLY = 0.7
_MARGIN = 3
"""Rows of the canvas. It is at most twice the picture's size, so the bilinear filter reaches two."""
_STRIP_PIXELS = 1 << 20
_BICUBIC = Image.Resampling.BICUBIC

Run = Callable[[Array], tuple[Array, float]]
"""From pixels (row, column, RGB byte) to logits (class, row, column) and the picture's OOD score."""


@dataclass(frozen=True)
class PredictedMask:
    labels: Array
    """Row, column, at the picture's own size."""
    certainty: Array
    """For each class, the mean probability of the pixels that it won; 0 if it won none."""
    unfamiliar: bool
    tiled: bool


@dataclass(frozen=True)
class TiledPredictor:
    run: Run
    side: int
    """Of the square that `run` takes."""
    tile: tuple[float, float]
    """The training photos' typical width and height. Tiles of that size show things at the learnt scale."""

    def predict(self, picture: Image.Image, tiles: bool | None = None) -> PredictedMask:
        """With `tiles` None, a large picture is tiled if its parts look more familiar than the whole."""
        if max(picture.size) > LARGEST_WHOLE if tiles is None else tiles:
            return self._tiled(picture)
        logits, ood_score = self.run(np.asarray(squash(picture, self.side)))
        if tiles is None and self._ood_score_of_tiles(picture) < _CLEARLY * ood_score:
            return self._tiled(picture)
        sums, counts = _class_totals(logits)
        return PredictedMask(
            labels_at(logits, picture.size), sums / np.maximum(counts, 1), ood_score > 1, False
        )

    def _ood_score_of_tiles(self, picture: Image.Image) -> float:
        spare = np.subtract(picture.size, self.tile)
        if (spare < self.tile).any():
            return math.inf
        corners = np.outer([0.2, 0.5, 0.8], spare).round()
        parts = (picture.crop((*corner, *(corner + self.tile))) for corner in corners)
        return float(np.median([self.run(np.asarray(squash(part, self.side)))[1] for part in parts]))

    def canvas(self, size: tuple[int, int]) -> tuple[int, int]:
        """A picture's width and height at the scale at which a tile is `side` pixels square."""
        width, height = (
            max(round(whole * self.side / max(tile, self.side / 2)), self.side)
            for whole, tile in zip(size, self.tile, strict=True)
        )
        return width, height

    def _tiled(self, picture: Image.Image) -> PredictedMask:
        height = self.canvas(picture.size)[1]
        scale, labels = height / picture.height, np.empty(picture.size[::-1], np.uint8)
        totals, ood_score, held, reached, done = [], [], None, 0, 0
        for rows, scores in self._bands(picture):
            totals.append(_class_totals(rows))
            ood_score += scores
            reached += rows.shape[1]
            # The last rows wait for the next band, since enlarging them reads their neighbours.
            held = rows if held is None else np.concatenate([held[:, -3 * _MARGIN :], rows], axis=1)
            end = picture.height if reached == height else max(int((reached - _MARGIN) / scale), done)
            first = reached - held.shape[1]
            _enlarge(held, done * scale - first, end * scale - first, labels[done:end])
            done = end
        sums, counts = np.sum(totals, axis=0)
        return PredictedMask(labels, sums / np.maximum(counts, 1), bool(np.median(ood_score) > 1), True)

    def _bands(self, picture: Image.Image) -> Iterator[tuple[Array, list[float]]]:
        """The canvas's logits from the top down, and the tiles' OOD score. One row of tiles is held.

        Overlapping tiles are blended by a window that fades to nothing, so no tile's edge shows.
        """
        side, (width, height) = self.side, self.canvas(picture.size)
        across, down = picture.width / width, picture.height / height
        fade = np.sin(np.pi * (np.arange(side, dtype=np.float32) + 0.5) / side) ** 2
        window, tops = np.outer(fade, fade), tile_starts(height, side)
        band = None  # the classes' weighted logits, then the weights
        for top, end in track(zip(tops, [*tops[1:], height], strict=True), "Rows of tiles", len(tops)):
            ood_score, bottom = [], min((top + side) * down, picture.height)
            for left in tile_starts(width, side):
                box = (left * across, top * down, min((left + side) * across, picture.width), bottom)
                logits, score = self.run(np.asarray(picture.resize((side, side), _BICUBIC, box)))
                if band is None:
                    band = np.zeros((len(logits) + 1, side, width), np.float32)
                band[:-1, :, left : left + side] += logits * window
                band[-1, :, left : left + side] += window
                ood_score.append(score)
            assert band is not None
            done = end - top
            yield band[:-1, :done] / band[-1, :done], ood_score
            for plane in band:
                plane[: side - done] = plane[done:]
                plane[side - done :] = 0


def directions_of(segmenter: Arrays) -> Array:
    return segmenter.get("directions", np.zeros(DIRECTIONS)).astype(np.float32)


def side_for(size: int) -> int:
    """A segmenter works at twice its encoder's input size, in steps that a network's strides divide."""
    return 16 * math.ceil(size / 8)


def tile_starts(length: int, side: int) -> list[int]:
    count = math.ceil((length - side) / (_STRIDE * side)) + 1
    return [round(start) for start in np.linspace(0, length - side, count)]


def labels_at(logits: Array, size: tuple[int, int]) -> Array:
    """The best class at this width and height."""
    labels = np.empty(size[::-1], np.uint8)
    _enlarge(logits, 0, logits.shape[1], labels)
    return labels


def _enlarge(logits: Array, top: float, bottom: float, labels: Array) -> None:
    """Fill `labels` from these rows of the logits: a strip and a class at a time, to spare memory."""
    planes = [Image.fromarray(np.ascontiguousarray(plane)) for plane in logits]
    rows, scale = max(_STRIP_PIXELS // labels.shape[1], 1), (bottom - top) / max(len(labels), 1)
    for start in range(0, len(labels), rows):
        strip = labels[start : start + rows]
        end = min(top + (start + len(strip)) * scale, logits.shape[1])
        box = (0, top + start * scale, logits.shape[2], end)
        best = np.full(strip.shape, -np.inf, np.float32)
        strip[:] = 0
        for at, plane in enumerate(planes):
            enlarged = np.asarray(plane.resize(strip.shape[::-1], Image.Resampling.BILINEAR, box))
            np.putmask(strip, enlarged > best, at)
            np.maximum(best, enlarged, out=best)


def _class_totals(logits: Array) -> tuple[Array, Array]:
    """For each class, the summed probability and the count of the pixels that it won."""
    best = logits.max(axis=0)
    chances = 1 / sum(np.exp(plane - best) for plane in logits)
    won = np.zeros(best.shape, np.uint8)
    for at in reversed(range(len(logits))):
        np.putmask(won, logits[at] == best, at)
    winners = won.ravel()
    return np.bincount(winners, np.ravel(chances), len(logits)), np.bincount(winners, None, len(logits))
