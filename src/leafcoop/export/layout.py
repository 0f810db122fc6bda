"""Where things lie in an exported model's file, for a page that downloads it in parts and reads features."""

import math
from dataclasses import dataclass
from itertools import takewhile

import onnx

from leafcoop.export.contract import FEATURES

HEAD = "head."
"""The names of a head's arrays start so."""
_LEAST_VALUES = 64
"""Smaller constants are shapes and thresholds, which may follow the head wherever they are used."""


@dataclass(frozen=True)
class Layout:
    encoder: range
    """The bytes that hold the encoder's weights. They are the same with any head."""
    features_output: bytes
    """Appended to the file, these make `features` an output, since protobuf merges joined messages.

    Empty if the graph has no such value.
    """


def put_encoder_first(graph: onnx.GraphProto) -> None:
    """Order the constants: the encoder's as they are used, then the rest."""
    order = {name: at for at, name in enumerate(_encoder_weights(graph))}
    graph.initializer.sort(key=lambda tensor: order.get(tensor.name, len(order)))


def layout_of(data: bytes) -> Layout:
    graph = onnx.load_model_from_string(data).graph
    names, start, stop = set(_encoder_weights(graph)), 0, 0
    if leading := list(takewhile(lambda tensor: tensor.name in names, graph.initializer)):
        first, last = leading[0].SerializeToString(), leading[-1].SerializeToString()
        if (found := data.find(first)) >= 0:
            start, stop = found, max(found, data.find(last, found) + len(last))
    output = onnx.ModelProto(graph=onnx.GraphProto(output=[onnx.ValueInfoProto(name=FEATURES)]))
    has_features = any(FEATURES in node.output for node in graph.node)
    return Layout(range(start, stop), output.SerializeToString() if has_features else b"")


def _encoder_weights(graph: onnx.GraphProto) -> list[str]:
    """Those that are used before any of the head's. Tracing may rename some of the head's, but not all."""
    large = {each.name for each in graph.initializer if math.prod(each.dims) >= _LEAST_VALUES}
    used = dict.fromkeys(name for node in graph.node for name in node.input)
    return [name for name in takewhile(lambda name: not name.startswith(HEAD), used) if name in large]
