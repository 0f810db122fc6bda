import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from leafcoop.tasks.segmentation import tiling
from leafcoop.tasks.segmentation.tiling import TiledPredictor, labels_at, tile_starts


def by_colour(pixels):
    return pixels.transpose(2, 0, 1).astype(np.float32) / 8, 0.5


def blobs(size, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.tuples(st.integers(1, 300), st.integers(1, 300)), st.tuples(st.integers(8, 90), st.integers(8, 90)))
def test_tiles_of_any_size_put_each_class_where_it_is(size, tile):
    picture = blobs(size)
    levels = np.sort(np.asarray(picture).astype(int), axis=2)
    clear = levels[..., 2] - levels[..., 1] > 12
    labels = TiledPredictor(by_colour, 32, tile).predict(picture, tiles=True).labels
    assert labels.shape == size[::-1]
    assert (labels != np.asarray(picture).argmax(axis=2))[clear].sum() <= 0.01 * clear.size


def test_a_network_that_errs_at_the_edges_of_its_tiles_leaves_no_seam():
    def run(pixels):
        logits = np.zeros((2, 32, 32), np.float32)
        logits[1] = 3
        logits[1, 2:-2, 2:-2] = -1
        return logits, 0.5

    labels = TiledPredictor(run, 32, (32, 32)).predict(blobs((200, 170)), tiles=True).labels
    assert labels[0].all()  # at the picture's own edge there is no other tile to ask
    assert not labels[2:-2, 2:-2].any()


@pytest.mark.parametrize("tile", [16, 50, 140])
def test_bands_and_strips_give_the_mask_of_the_whole_canvas(tile, monkeypatch):
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (431, 157, 3), np.uint8))
    predictor = TiledPredictor(by_colour, 32, (tile, tile))
    whole = labels_at(np.concatenate([rows for rows, _ in predictor._bands(picture)], axis=1), picture.size)
    monkeypatch.setattr(tiling, "_STRIP_PIXELS", 1000)
    assert (predictor.predict(picture, tiles=True).labels != whole).mean() < 2e-4


def test_a_picture_is_tiled_if_it_is_huge_or_its_parts_are_more_familiar():
    def run(pixels):
        return by_colour(pixels)[0], float(pixels.std(axis=(0, 1)).mean())

    predictor = TiledPredictor(run, 32, (32, 32))
    assert predictor.predict(blobs((400, 400))).tiled
    assert not predictor.predict(blobs((400, 400)), tiles=False).tiled
    assert not predictor.predict(blobs((40, 40))).tiled
    assert not TiledPredictor(by_colour, 32, (32, 32)).predict(blobs((400, 400))).tiled
    assert TiledPredictor(by_colour, 32, (32, 32)).predict(blobs((tiling.LARGEST_WHOLE + 1, 8))).tiled


@given(st.integers(32, 5000))
@settings(derandomize=True)
def test_tiles_reach_both_ends_and_overlap_by_a_quarter(length):
    starts = tile_starts(length, 32)
    assert (starts[0], starts[-1]) == (0, length - 32)
    assert all(0 < step <= 24 for step in np.diff(starts))
