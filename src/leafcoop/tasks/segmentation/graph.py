"""A whole segmenter as an ONNX graph: the encoder, the pixel head and the OOD score."""

import numpy as np
import onnx

from leafcoop.encoders.graph import Graph
from leafcoop.encoders.spec import Encoder
from leafcoop.encoders.vit import add_encoder
from leafcoop.sums import Arrays
from leafcoop.tasks.segmentation.pixel_head import add_logits, add_resize, weights_of
from leafcoop.tasks.segmentation.tiling import SUMMARY, directions_of, side_for


def segmenter_graph(encoder: Encoder, arrays: Arrays) -> onnx.ModelProto:
    """With the input and the outputs of `export/contract.py`."""
    graph, size = Graph(), encoder.preprocessing.size
    side = side_for(size)
    pixels = graph.op("Cast", graph.input("pixels", np.uint8, (1, side, side, 3)), to=onnx.TensorProto.FLOAT)
    _, patches = add_encoder(graph, encoder, add_shrunk(graph, pixels, size))
    patches = graph.unit(patches)
    weights = {name: graph.constant(f"head.{name}", array) for name, array in weights_of(arrays).items()}
    centre, threshold = (arrays[name].astype(np.float32) for name in ("centre", "reach"))
    offset = graph.op("Sub", _summary(graph, patches, arrays["coarse"].shape[1] - 1), centre)
    along = graph.op("MatMul", offset, directions_of(arrays).T.copy())
    distance = graph.op(
        "Sub", *(graph.op("ReduceSumSquare", each, [1], keepdims=0) for each in (offset, along))
    )
    return graph.model(
        {
            "logits": add_logits(graph, pixels, patches, weights, side),
            "strangeness": graph.op("Div", distance, threshold),
        }
    )


def add_shrunk(graph: Graph, pixels: str, size: int) -> str:
    """The encoder sees the picture at its own size. Both are float32 [1, row, column, RGB]."""
    planes = add_resize(graph, graph.op("Transpose", pixels, perm=[0, 3, 1, 2]), size)
    return graph.op("Transpose", planes, perm=[0, 2, 3, 1])


def _summary(graph: Graph, patches: str, features: int) -> str:
    """As `inference.summary_of`. A negative padding crops."""
    mean = graph.op("ReduceMean", patches, [2, 3], keepdims=0)
    return graph.unit(graph.op("Pad", mean, [0, 0, 0, SUMMARY - features]))
