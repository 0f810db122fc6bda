"""A vision transformer's weights, read from safetensors files into one form for DINOv2 and SigLIP."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from leafcoop.sums import Array

_MOST_WEIGHTS = 480_000_000
"""An ONNX graph holds 2 GB."""
SCALE = "_scale"
"""After the name of a tensor of 8-bit weights, it names their scale for each output."""
_GELUS = {"gelu": False, "gelu_pytorch_tanh": True}
"""Whether each is the approximation by tanh."""


@dataclass(frozen=True)
class Affine:
    """A linear layer, with weights [input, output]; or a layer normalisation's scale and shift."""

    weights: Array
    bias: Array
    scales: Array | None = None
    """For each output, if the weights are 8-bit integers."""

    def scaled(self, factors: Array) -> "Affine":
        """With each output multiplied by its factor."""
        return Affine(self.floats * factors, self.bias * factors)

    @property
    def floats(self) -> Array:
        return self.weights if self.scales is None else self.weights * self.scales

    def outputs(self, some: slice) -> "Affine":
        return Affine(
            self.weights[:, some], self.bias[some], None if self.scales is None else self.scales[some]
        )


@dataclass(frozen=True)
class Block:
    """Pre-norm. DINOv2's layer scales are folded into `projection` and `contraction`."""

    attention_norm: Affine
    query_key_value: Affine
    projection: Affine
    mlp_norm: Affine
    expansion: Affine
    contraction: Affine


@dataclass(frozen=True)
class AttentionPooling:
    """SigLIP's last step: one learnt query attends to the patches, and an MLP follows."""

    scores: Array
    """[channel, head]: the keys' weights times the query, so that a patch times this is its score."""
    value: Affine
    projection: Affine
    mlp_norm: Affine
    expansion: Affine
    contraction: Affine


@dataclass(frozen=True)
class _Layout:
    """Where one family keeps each tensor, as the transformers library saves it."""

    prefix: str
    outer: str
    """The linear layer outside the blocks: the one that reads patches, or a text tower's last."""
    positions: str
    class_token: str | None
    blocks: str
    parts: tuple[str, ...]
    """Of a block: a norm, query, key, value, projection, a norm, and the two layers of the MLP."""
    layer_scales: tuple[str, ...]
    last_norm: str
    activation: str
    """Where the configuration names none."""


_DINOV2 = _Layout(
    prefix="",
    outer="embeddings.patch_embeddings.projection",
    positions="embeddings.position_embeddings",
    class_token="embeddings.cls_token",
    blocks="encoder.layer",
    parts=(
        "norm1",
        *(f"attention.attention.{name}" for name in ("query", "key", "value")),
        *("attention.output.dense", "norm2", "mlp.fc1", "mlp.fc2"),
    ),
    layer_scales=("layer_scale1.lambda1", "layer_scale2.lambda1"),
    last_norm="layernorm",
    activation="gelu",
)
_SIGLIP = _Layout(
    prefix="vision_model.",
    outer="embeddings.patch_embedding",
    positions="embeddings.position_embedding.weight",
    class_token=None,
    blocks="encoder.layers",
    parts=(
        "layer_norm1",
        *(f"self_attn.{name}_proj" for name in ("q", "k", "v", "out")),
        *("layer_norm2", "mlp.fc1", "mlp.fc2"),
    ),
    layer_scales=(),
    last_norm="post_layernorm",
    activation="gelu_pytorch_tanh",
)
LAYOUTS = {"dinov2": _DINOV2, "siglip": _SIGLIP, "siglip_vision_model": _SIGLIP}
_SIGLIP_TEXT = replace(_SIGLIP, prefix="text_model.", outer="head", last_norm="final_layer_norm")


@dataclass(frozen=True)
class Transformer:
    """Tensors are read as they are asked for, so that a whole network is never in memory twice."""

    depth: int
    heads: int
    epsilon: float
    tanh_gelu: bool
    _layout: _Layout
    _files: dict[str, Path]
    """For each tensor."""

    @property
    def has_class_token(self) -> bool:
        return self._layout.class_token is not None

    def patch_embedding(self) -> tuple[int, Affine]:
        """A patch's side, and the layer that reads its pixels by row, column and colour."""
        kernel, bias = (self._read(f"{self._layout.outer}.{name}") for name in ("weight", "bias"))
        return kernel.shape[-1], Affine(kernel.transpose(2, 3, 1, 0).reshape(-1, len(bias)), bias)

    def positions(self, side: int) -> tuple[Array, Array]:
        """For `side` by `side` patches: the tokens that go before them, and their position embeddings."""
        stored = self._read(self._layout.positions)
        stored = stored.reshape(-1, width := stored.shape[-1])
        if self._layout.class_token is None:
            if len(stored) != side * side:
                raise ValueError(f"it takes {math.isqrt(len(stored))} patches a side, not {side}")
            return stored[:0], stored
        weights = _bicubic(before := math.isqrt(len(stored) - 1), side)
        grid = weights @ (weights @ stored[1:].reshape(before, -1)).reshape(side, before, width)
        return self._read(self._layout.class_token)[0] + stored[:1], grid.reshape(-1, width)

    def block(self, number: int) -> Block:
        start = f"{self._layout.blocks}.{number}."
        first, *joined, projection, second, expansion, contraction = (
            self._affine(start + name) for name in self._layout.parts
        )
        if scales := [self._read(start + name) for name in self._layout.layer_scales]:
            projection, contraction = projection.scaled(scales[0]), contraction.scaled(scales[1])
        parts = zip(*((each.weights, each.bias, each.scales) for each in joined), strict=True)
        three = Affine(*(np.hstack(part) for part in parts if part[0] is not None))
        return Block(first, three, projection, second, expansion, contraction)

    def last_norm(self) -> Affine:
        return self._affine(self._layout.last_norm)

    def attention_pooling(self) -> AttentionPooling:
        joined, probe = self._affine("head.attention.in_proj", "_"), self._read("head.probe").ravel()
        query, key, value = (joined.outputs(slice(at * len(probe), (at + 1) * len(probe))) for at in range(3))
        # The keys' bias adds the same to every patch's score, so it changes nothing.
        products = key.floats * (probe @ query.floats + query.bias) * math.sqrt(self.heads / len(probe))
        rest = ("attention.out_proj", "layernorm", "mlp.fc1", "mlp.fc2")
        scores = products.reshape(len(probe), self.heads, -1).sum(axis=2)
        return AttentionPooling(scores, value, *(self._affine(f"head.{name}") for name in rest))

    def text_input(self, tokens: Sequence[int]) -> Array:
        """Of a text tower. Only these tokens' rows are read, since the table takes most of a gigabyte."""
        name = f"{self._layout.prefix}embeddings.token_embedding.weight"
        with safe_open(self._files[name], "np") as file:
            table = file.get_slice(name)
            rows = np.vstack([table[token : token + 1] for token in tokens])
        return np.asarray(rows + self.text_positions())

    def text_positions(self) -> Array:
        return self._read(self._layout.positions)

    def text_head(self) -> Affine:
        return self._affine(self._layout.outer)

    @property
    def tensor_names(self) -> list[str]:
        return sorted(name.removeprefix(self._layout.prefix) for name in self._files)

    def tensor(self, name: str) -> Array:
        """In float32, however it is stored."""
        scales = self._scales(name)
        return self._read(name) if scales is None else self._read(name) * scales[:, None]

    def _affine(self, name: str, joint: str = ".") -> Affine:
        weights = f"{name}{joint}weight"
        return Affine(self._read(weights).T, self._read(f"{name}{joint}bias"), self._scales(weights))

    def _scales(self, name: str) -> Array | None:
        return self._read(name + SCALE) if self._layout.prefix + name + SCALE in self._files else None

    def _read(self, name: str) -> Array:
        name = self._layout.prefix + name
        with safe_open(self._files[name], "np") as file:
            tensor: Array = file.get_tensor(name)
        return tensor if tensor.dtype == np.int8 else np.asarray(tensor, np.float32)


def transformer_in(folder: Path, *, text: bool = False) -> Transformer | None:
    """None for any other network, and for one whose files only PyTorch can read or fault.

    Of a network with two towers, this is the one for images, unless the one for `text` is asked for.
    """
    try:
        config = json.loads((folder / "config.json").read_bytes())
        layout = _SIGLIP_TEXT if text else LAYOUTS[config["model_type"]]
        setting: Callable[[str, Any], Any] = config.get(
            "text_config" if text else "vision_config", config
        ).get
        files, count = {}, 0
        for path in folder.glob("model*.safetensors"):
            with safe_open(path, "np") as file:
                names = [name for name in file.keys() if name.startswith(layout.prefix)]  # noqa: SIM118
                for name, tensor in zip(names, map(file.get_slice, names), strict=True):
                    if tensor.get_dtype() in ("F32", "F16") or name + SCALE in names:
                        files[name], count = path, count + math.prod(tensor.get_shape())
        # The defaults are the transformers library's, which leaves them out of a configuration.
        found = Transformer(
            depth=setting("num_hidden_layers", 12),
            heads=setting("num_attention_heads", 12),
            epsilon=setting("layer_norm_eps", 1e-6),
            tanh_gelu=_GELUS[setting("hidden_act", layout.activation)],
            _layout=layout,
            _files=files,
        )
        layers = [f"{layout.blocks}.{n}.{part}" for n in range(found.depth) for part in layout.parts]
    except (ValueError, KeyError, TypeError, AttributeError, SafetensorError):
        return None
    layers += [layout.outer, layout.last_norm]
    needed = {f"{layout.prefix}{name}.{part}" for name in layers for part in ("weight", "bias")}
    return found if needed <= files.keys() and count <= _MOST_WEIGHTS else None


def quantised(weights: Array) -> tuple[Array, Array]:
    """From [input, output] to int8, and a scale for each output.

    Without VNNI, x86 adds the products of two neighbouring inputs in 16 bits, and saturates. So each such
    pair's sum is kept within 128, as each weight is: every processor then works out the same integers.
    """
    even, odd = weights[::2], weights[1::2]
    largest = np.maximum(np.abs(weights).max(axis=0), np.abs(even + odd).max(axis=0))
    scales = np.maximum(largest / 127, np.finfo(np.float32).tiny)
    return np.rint(weights / scales).astype(np.int8), scales


def _bicubic(before: int, after: int) -> Array:
    """[after, before]: resampling by Keys's kernel with a = -0.75 and repeated edges, as in PyTorch."""
    centres = (np.arange(after) + 0.5) * before / after - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    far = np.abs(taps - centres[:, None])
    kernel = np.where(far <= 1, (1.25 * far - 2.25) * far**2 + 1, -0.75 * (((far - 5) * far + 8) * far - 4))
    weights = np.zeros((after, before), np.float32)
    np.add.at(weights, (np.arange(after)[:, None], taps.clip(0, before - 1)), kernel)
    return weights
