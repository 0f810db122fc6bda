"""The half of a SigLIP network that reads photos, with 8-bit weights: a sixteenth of the whole one's size.

It is all that a farm or a phone needs. Every computer makes the same bytes from the same network, so a
policy can accept it by its digest. Stored models name that digest, so nothing here may change the bytes.
"""

import json
import math
from pathlib import Path

import safetensors.numpy
from pydantic import BaseModel

from leafcoop.config import FIELD_ENCODER
from leafcoop.encoders import store
from leafcoop.encoders.manifest import CONFIG, PREPROCESSOR, WEIGHTS, File, Manifest, weights_digest
from leafcoop.encoders.weights import SCALE, Transformer, quantised, transformer_in
from leafcoop.errors import LeafcoopError
from leafcoop.sums import Array

NOT_SIGLIP = (
    f"--quality field takes a SigLIP network of a fixed size, such as {FIELD_ENCODER}. "
    "Leave out --encoder, or --quality."
)
_KEY = "leafcoop_image_tower"


class Description(BaseModel, frozen=True, allow_inf_nan=False):
    """In the tower's config.json, so that its digest covers all of this."""

    source: str
    """The whole network's digest."""
    size: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]


def description(folder: Path) -> Description:
    return Description.model_validate(json.loads((folder / CONFIG).read_bytes())[_KEY])


def is_one(folder: Path) -> bool:
    try:
        description(folder)
    except (OSError, ValueError, KeyError, TypeError):
        return False
    return True


def can_be_made(folder: Path) -> bool:
    network = transformer_in(folder)
    return network is not None and "head.probe" in network.tensor_names


def of(folder: Path) -> Path:
    """The tower's folder: `folder` itself, or one in this computer's store."""
    if is_one(folder):
        return folder
    source = weights_digest(folder)
    network = transformer_in(folder)
    if network is None or not can_be_made(folder):
        raise LeafcoopError(NOT_SIGLIP)
    files = {CONFIG: _config(folder, network, source), WEIGHTS: safetensors.numpy.save(_tensors(network))}
    manifest = Manifest(config=File.of(files[CONFIG]), weights=File.of(files[WEIGHTS]))
    with store.receiving(manifest, "made") as partial:
        for name, data in files.items():
            (partial / name).write_bytes(data)
        return store.keep(partial, manifest)


def _config(folder: Path, network: Transformer, source: str) -> bytes:
    path, half = folder / PREPROCESSOR, (0.5, 0.5, 0.5)
    size = (
        math.isqrt(len(network.tensor("embeddings.position_embedding.weight"))) * network.patch_embedding()[0]
    )
    try:
        given = json.loads(path.read_bytes()) if path.is_file() else {}
        stated = Description(
            source=source, size=size, mean=given.get("image_mean", half), std=given.get("image_std", half)
        )
    except (ValueError, AttributeError):
        raise LeafcoopError(f"{path} is damaged. Copy or fetch the encoder again.") from None
    config = json.loads((folder / CONFIG).read_bytes())
    own = {
        **config.get("vision_config", config),
        "model_type": "siglip_vision_model",
        _KEY: stated.model_dump(),
    }
    return json.dumps(own, sort_keys=True).encode()


def _tensors(network: Transformer) -> dict[str, Array]:
    tensors = {}
    for name in network.tensor_names:
        tensor, stored = network.tensor(name), f"vision_model.{name}"
        if tensor.ndim == 2 and not name.startswith("embeddings."):
            steps, tensors[stored + SCALE] = quantised(tensor.T)
            tensor = steps.T.copy()
        tensors[stored] = tensor
    return tensors
