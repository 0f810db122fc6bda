"""A vision transformer as an ONNX graph, for one picture. It gives what `pytorch.Network.read` gives."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
from onnx import TensorProto

from leafcoop.encoders.graph import Graph, Operand
from leafcoop.encoders.spec import Encoder, Preprocessing, does_not_run
from leafcoop.encoders.weights import Affine, AttentionPooling, Transformer, transformer_in

Role = Literal["query_key_value", "projection", "expansion", "contraction"]
"""A linear layer's place in a `Block`."""


@dataclass
class Layers:
    """In float32 and by standard operators, so that any ONNX runtime takes them. Tokens are rows."""

    graph: Graph
    network: Transformer
    tokens: int

    def block(self, tokens: str, number: int) -> str:
        op, block = self.graph.op, self.network.block(number)

        def linear(inputs: str, role: Role) -> str:
            return self.linear(inputs, getattr(block, role), role, number)

        joined = linear(self.norm(tokens, block.attention_norm), "query_key_value")
        tokens = op("Add", tokens, linear(self.attention(joined, len(block.projection.bias)), "projection"))
        hidden = self.gelu(linear(self.norm(tokens, block.mlp_norm), "expansion"))
        return op("Add", tokens, linear(hidden, "contraction"))

    def norm(self, tokens: str, layer: Affine) -> str:
        epsilon = self.network.epsilon
        return self.graph.op("LayerNormalization", tokens, layer.weights, layer.bias, epsilon=epsilon)

    def linear(self, tokens: str, layer: Affine, role: Role, block: int) -> str:
        return self.graph.op("Gemm", tokens, self.weights(layer), layer.bias)

    def weights(self, layer: Affine) -> Operand:
        """Bytes stay bytes in the graph's file. Runtimes fold the Cast and the Mul as they load."""
        if layer.scales is None:
            return layer.weights
        return self.graph.op("Mul", self.graph.op("Cast", layer.weights, to=TensorProto.FLOAT), layer.scales)

    def attention(self, joined: str, width: int) -> str:
        op, heads = self.graph.op, self.network.heads
        parts = self.graph.outputs(
            3, "Split", op("Reshape", joined, [0, 3 * heads, -1]), axis=1, num_outputs=3
        )
        query, key, value = (
            op("Transpose", part, perm=order)
            for part, order in zip(parts, [(1, 0, 2), (1, 2, 0), (1, 0, 2)], strict=True)
        )
        shares = op("Softmax", op("Mul", op("MatMul", query, key), math.sqrt(heads / width)))
        return op("Reshape", op("Transpose", op("MatMul", shares, value), perm=(1, 0, 2)), [0, width])

    def gelu(self, x: str) -> str:
        op = self.graph.op
        if self.network.tanh_gelu:
            cubic = op("Add", x, op("Mul", op("Pow", x, 3.0), 0.044715))
            curve = op("Tanh", op("Mul", cubic, math.sqrt(2 / math.pi)))
        else:
            curve = op("Erf", op("Div", x, math.sqrt(2)))
        return op("Mul", op("Mul", x, op("Add", curve, 1.0)), 0.5)


def has_graph(encoder: Encoder) -> bool:
    """False for what only PyTorch runs: other networks, trained layers, and the removal of shade."""
    return not (encoder.tuned or encoder.unshade) and encoder.given is None and _is_transformer(encoder)


@lru_cache(maxsize=8)
def _is_transformer(encoder: Encoder) -> bool:
    folder = encoder.folder()
    return folder is not None and transformer_in(folder) is not None


def add_encoder(
    graph: Graph, encoder: Encoder, pixels: str, kind: type[Layers] = Layers, *, local: bool = False
) -> tuple[str, str]:
    """From float32 pixels [1, size, size, RGB of 0..255] to features and patches.

    Features are [1, feature], of length 1. The last layer's patches are [1, channel, row, column]. If they
    are to be `local`, they are in the terms of the features, as a heat map needs them.
    """
    folder = encoder.folder()
    network = folder and transformer_in(folder)
    assert network
    try:
        return _add(graph, network, kind, encoder, pixels, local)
    except (ValueError, KeyError) as error:
        raise does_not_run(encoder, error) from error


def _add(
    graph: Graph, network: Transformer, kind: type[Layers], encoder: Encoder, pixels: str, local: bool
) -> tuple[str, str]:
    tokens, side = _tokens(graph, network, encoder.preprocessing, pixels)
    op, layers, stages = graph.op, kind(graph, network, side * side + network.has_class_token), [tokens]
    for number in range(network.depth):
        stages.append(layers.block(stages[-1], number))

    def normalised(tokens: str) -> tuple[str, str]:
        every = layers.norm(tokens, network.last_norm())
        return every, op("Slice", every, [-side * side], [side * side + 1], [0])

    every, patches = normalised(stages[-1])
    middle = stages[network.depth * 2 // 3]
    if encoder.reads_text:
        head = network.attention_pooling()
        whole, each = _pooled_by_attention(Layers(graph, network, 1), head, patches, local)
        ones = np.ones(len(head.scores), np.float32)
        middle = layers.norm(middle, Affine(ones, 0 * ones))
        both = (graph.unit(op(pool, middle, [0])) for pool in ("ReduceMean", "ReduceMax"))
        peaks = graph.unit(op("Add", *both))
        patches = op("Concat", graph.unit(each), graph.unit(middle), axis=1) if local else patches
    elif network.has_class_token:
        whole = op("Slice", every, [0], [1], [0])
        texture = op("ReduceMean", normalised(middle)[1], [0])
        peaks = graph.unit(op("Add", graph.unit(op("ReduceMax", patches, [0])), graph.unit(texture)))
    else:
        whole, peaks = op("ReduceMean", patches, [0]), graph.unit(op("ReduceMax", patches, [0]))
    features = op("Mul", op("Concat", graph.unit(whole), peaks, axis=1), math.sqrt(0.5))
    return features, op("Reshape", op("Transpose", patches), [1, -1, side, side])


def _pooled_by_attention(
    layers: Layers, head: AttentionPooling, patches: str, local: bool
) -> tuple[str, str]:
    """The picture's embedding and, if `local`, each patch's as if it were the whole picture."""
    op, (width, heads) = layers.graph.op, head.scores.shape
    shares = op("Softmax", op("MatMul", patches, head.scores), axis=0)
    means, value = op("Gemm", shares, patches, transA=1), layers.weights(head.value)
    own = np.repeat(np.eye(heads, dtype=np.float32), width // heads, axis=1)
    rows = op("ReduceSum", op("Mul", op("Gemm", means, value, head.value.bias), own), [0])
    if local:
        rows = op("Concat", rows, op("Gemm", patches, value, head.value.bias), axis=0)
    rows = layers.linear(rows, head.projection, "projection", -1)
    hidden = layers.gelu(layers.linear(layers.norm(rows, head.mlp_norm), head.expansion, "expansion", -1))
    rows = op("Add", rows, layers.linear(hidden, head.contraction, "contraction", -1))
    return op("Slice", rows, [0], [1], [0]), op("Slice", rows, [1], [2**31], [0])


def _tokens(graph: Graph, network: Transformer, preprocessing: Preprocessing, pixels: str) -> tuple[str, int]:
    """The first layer's input, and the number of patches a side."""
    op, (patch, embedding) = graph.op, network.patch_embedding()
    side = preprocessing.size // patch
    first, positions = network.positions(side)
    mean, std = np.array([preprocessing.mean, preprocessing.std], np.float32) * 255
    if preprocessing.size % patch:
        pixels = op("Slice", pixels, [0, 0], [side * patch] * 2, [1, 2])
    # Whole rows of a patch at a time: operators are slow along an axis of only three colours.
    rows = op("Transpose", op("Reshape", pixels, [side, patch, side, patch * 3]), perm=(0, 2, 1, 3))
    rows = op("Reshape", rows, [side * side, -1])
    scaled = op("Div", op("Sub", rows, np.tile(mean, patch * patch)), np.tile(std, patch * patch))
    tokens = op("Gemm", scaled, embedding.weights, positions + embedding.bias)
    return op("Concat", first, tokens, axis=0) if len(first) else tokens, side
