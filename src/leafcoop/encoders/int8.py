"""A vision transformer's linear layers in 8-bit integers, by operators that only ONNX Runtime has.

Every scale comes from the weights or from the one picture, so a photo's features owe nothing to other photos.
The privacy bounds rest on that. docs/encoders.md gives the error, and the forms that were no better.
"""

from dataclasses import dataclass

import numpy as np

from leafcoop.encoders.vit import Layers, Role
from leafcoop.encoders.weights import Affine, quantised

_GELU_ZERO = 30
"""The byte that stands for 0 after a GELU, whose least value is -0.17."""
_GELU_TOP = 0.17 * (255 - _GELU_ZERO) / _GELU_ZERO
"""The least top of a token's range at which that least value still fits."""


@dataclass
class Int8Layers(Layers):
    """With a scale for each token: a few tokens of a large network have values hundreds of times the rest."""

    def linear(self, tokens: str, layer: Affine, role: Role, block: int) -> str:
        op = self.graph.op
        if role == "contraction":
            zero, top = _GELU_ZERO, op("Max", op("ReduceMax", tokens, [1]), _GELU_TOP)
        else:
            zero, top = 128, op("Max", op("ReduceMax", op("Abs", tokens), [1]), 1e-6)
        steps, byte = op("Div", top, 255.0 - zero), np.array(zero, np.uint8)
        zeros = np.full(self.tokens, byte)
        rows = op("QuantizeLinear", tokens, op("Reshape", steps, [-1]), zeros, axis=0)
        weights, scales = quantised(layer.weights) if layer.scales is None else (layer.weights, layer.scales)
        product = op("com.microsoft.MatMulIntegerToFloat", rows, weights, 1.0, scales, byte)
        return op("Add", op("Mul", product, steps), layer.bias)

    def gelu(self, x: str) -> str:
        """By tanh for every network: the difference is far below the rounding."""
        return self.graph.op("com.microsoft.FastGelu", x)


@dataclass
class SmallInt8Layers(Int8Layers):
    """DINOv2-small has no such tokens before its GELUs, so one scale a picture does there, and is quicker."""

    def linear(self, tokens: str, layer: Affine, role: Role, block: int) -> str:
        if role == "contraction":
            return super().linear(tokens, layer, role, block)
        if (role, block) == ("expansion", 0):  # its outlying channels would make a third of all the error
            return Layers.linear(self, tokens, layer, role, block)
        weights, scales = quantised(layer.weights)
        return self.graph.op("com.microsoft.DynamicQuantizeMatMul", tokens, weights, scales, "", layer.bias)


VERSION = 1
"""Features are cached: raise it when a change in this file alters them."""
LAYERS: dict[str, type[Layers]] = {
    "841979360ebc5a2880fca1c78ec69e7b8449f55957dc10102004b6985682bbd2": SmallInt8Layers,  # DINOv2-small
    "8f390ac7c3efe1743ba5571db2bfd459df049f24dcbd50360939d6c148e763d6": Int8Layers,  # DINOv2-base
    "251cb2bff25d28381dff9c9b042ded9552042536eba9a33b4a8677a4316d2bf2": Int8Layers,  # SigLIP 2 base, 224
    "357acc5abcbef093bbecfa73cb605b30070dc6fb96bd0ada240bfb484c43442f": Int8Layers,  # its image tower
}
"""By the encoder's digest. Eight bits ruin some networks, so any that was not measured stays in float32."""
