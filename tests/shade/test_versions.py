import json

import numpy as np
import pytest
import safetensors.numpy
import torch
from made_shade import foliage

import leafcoop
from leafcoop.encoders.pytorch import frozen_network
from leafcoop.encoders.spec import Encoder, find_encoder
from leafcoop.federation.checkpoints import Checkpoints
from leafcoop.shade.detector import ShadeDetector
from leafcoop.shade.renderer import render
from leafcoop.shade.versions import FIRST, LATEST


class Killed(BaseException):
    pass


def test_an_encoder_runs_the_detector_that_it_names(tiny_encoder):
    plain = find_encoder(tiny_encoder)
    size = plain.preprocessing.size
    pixels = torch.tensor(render(foliage(0, (size, size)), np.random.default_rng(0)).pixels)[None]
    first, latest = (
        frozen_network(plain.unshading(each)).shade_removal(pixels)[0] for each in (FIRST, LATEST)
    )
    assert torch.equal(first, ShadeDetector(FIRST)(pixels)[0])
    assert not torch.equal(first, latest)
    assert plain.unshading(FIRST).identity != plain.unshading().identity


@pytest.mark.parametrize("version", [FIRST, LATEST])
def test_an_unfinished_run_resumes_with_its_detector(version, farms, tiny_encoder, tmp_path, monkeypatch):
    saved, save, unshading = [], Checkpoints.save, Encoder.unshading

    def save_and_die_once(self, checkpoint):
        save(self, checkpoint)
        saved.append(checkpoint.finished)
        if len(saved) == 2:
            raise Killed

    def train():
        return leafcoop.train(
            farms, out=tmp_path / "m", encoder=tiny_encoder, method="fedavg", rounds=2, shade=True
        )

    monkeypatch.setattr(Checkpoints, "save", save_and_die_once)
    with monkeypatch.context() as then, pytest.raises(Killed):
        then.setattr(Encoder, "unshading", lambda self: unshading(self, version))
        train()
    if version == FIRST:  # as release 7e53f64 wrote them
        for path in tmp_path.glob("m/.checkpoints/*/*.safetensors"):
            arrays = safetensors.numpy.load(path.read_bytes())
            index = json.loads(arrays["index"].tobytes())
            del index["detector"]
            safetensors.numpy.save_file(
                arrays | {"index": np.frombuffer(json.dumps(index).encode(), np.uint8)}, path
            )
    training = train()
    assert training.model.card.encoder.unshade == version
    assert saved[:3] == [1, 2, 3]
    assert ("earlier_detector" in [each.kind for each in training.problems]) == (version == FIRST)
