"""A saved classifier as one ONNX graph, in float32: what is exported, and what draws heat maps."""

import math
from collections.abc import Callable

import numpy as np
import onnx

from leafcoop.encoders.graph import Graph
from leafcoop.encoders.session import open_session
from leafcoop.encoders.spec import Encoder
from leafcoop.encoders.vit import add_encoder
from leafcoop.model.diagnosis import LEAST_CONFIDENCE, LEAST_LEAD
from leafcoop.model.prior import LEAST_DISTANCE, RAMP, log_distances
from leafcoop.sums import Array
from leafcoop.tasks.classification.head import Head

TINY = 1e-12
FINE_GRID = 12
"""With this many patches a side, single ones are noisy, and there is room to smooth them."""


def head_arrays(head: Head) -> dict[str, Array]:
    """In float32, for the classes that the head knows, and with the temperature applied."""
    known, learnt = head.known, head.learnt

    def tempered(rows: Array) -> Array:
        """What all classes share changes no probability, and would cost float32 its digits."""
        result = np.zeros_like(rows)
        result[learnt] = (rows[learnt] - rows[learnt].sum(axis=0) / max(learnt.sum(), 1)) / head.temperature
        return np.asarray(result[known])

    arrays = {
        "weights": tempered(head.weights),
        "bias": tempered(head.bias),
        "centres": head.familiar_centres,
    }
    if hidden := head.hidden:
        arrays |= {"hidden_weights": hidden.weights, "hidden_bias": hidden.bias}
        arrays |= {"hidden_output": tempered(hidden.output)}
    if prior := head.prior:
        trust = learnt * prior.trust
        arrays |= {
            "vectors": prior.scale * (prior.vectors - prior.vectors.mean(axis=0)),
            "absent": np.where(learnt, 0, -1e6),
            "trust": trust,
            "limit_weights": prior.limit[None, :-1],
            "limit_bias": prior.limit[-1:],
            "most_limit": log_distances(np.array([head.ood_threshold])),
            "rest": 1 - trust * (1 - prior.weight),
            "votes": prior.votes(learnt) * math.sqrt(learnt.sum()),
        }
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def classifier_graph(encoder: Encoder, head: Head) -> onnx.ModelProto:
    """With the outputs that `export.contract` describes, and then the features."""
    graph, size, classes = Graph(), encoder.preprocessing.size, int(head.known.sum())
    op, pixels = graph.op, graph.input("pixels", np.uint8, [1, size, size, 3])
    features, patches = add_encoder(graph, encoder, op("Cast", pixels, to=onnx.TensorProto.FLOAT), local=True)
    held = {name: graph.constant(f"head.{name}", array) for name, array in head_arrays(head).items()}
    logits, slopes = op("Gemm", features, held["weights"], held["bias"], transB=1), held["weights"]
    if head.hidden:
        units = op("Relu", op("Gemm", features, held["hidden_weights"], held["hidden_bias"], transB=1))
        logits = op("Gemm", units, held["hidden_output"], logits, transB=1)
        active = op("Mul", held["hidden_output"], op("Sign", units))
        slopes = op("Gemm", active, held["hidden_weights"], slopes)
    distances = op("ReduceSumSquare", op("Sub", features, held["centres"]), [1], keepdims=0)
    ood_score = op("Div", op("ReduceMin", distances), float(max(head.ood_threshold, TINY)))
    if head.prior:
        limit = op("Gemm", features, held["limit_weights"], held["limit_bias"], transB=1)
        distance = op("Log", op("Max", op("ReduceMin", distances), LEAST_DISTANCE))
        far = op("Clip", op("Div", op("Sub", distance, op("Min", limit, held["most_limit"])), RAMP), 0.0, 1.0)
        shares, slopes = _with_prior(graph, held, features, logits, far, classes)
    else:
        shares = op("Softmax", logits)
    ranked, _ = graph.outputs(2, "TopK", op("Pad", op("Reshape", shares, [-1]), [0, 1]), [2])
    best, second = graph.outputs(2, "Split", ranked, num_outputs=2)
    close = op("Or", op("Less", best, LEAST_CONFIDENCE), op("Less", op("Sub", best, second), LEAST_LEAD))
    return graph.model(
        {
            "probabilities": shares,
            "strangeness": ood_score,
            "unsure": op("Or", op("Greater", ood_score, 1.0), close),
            "evidence": _evidence(graph, slopes, patches, classes),
            "features": features,
        }
    )


def _with_prior(
    graph: Graph, held: dict[str, str], features: str, logits: str, far: str, classes: int
) -> tuple[str, str]:
    """`Prior.probabilities`, and each class's slope but for the vote. The logits add up to 0."""
    op, near = graph.op, graph.op("Sub", 1.0, far)
    described, taught = (
        op("Add", op("LogSoftmax", each), math.log(classes))
        for each in (op("Gemm", features, held["vectors"], transB=1), op("Add", logits, held["absent"]))
    )
    pooled = op("Softmax", op("Add", op("Mul", held["trust"], taught), op("Mul", held["rest"], described)))
    elsewhere = op("Softmax", op("Add", described, op("Mul", held["votes"], graph.unit(logits))))
    weights = op("Mul", near, held["trust"]), op("Add", op("Mul", near, held["rest"]), far)
    slopes = (
        op("Mul", op("Reshape", each, [-1, 1]), held[name])
        for each, name in zip(weights, ("weights", "vectors"), strict=True)
    )
    return op("Add", op("Mul", near, pooled), op("Mul", far, elsewhere)), op("Add", *slopes)


def _evidence(graph: Graph, slopes: str, patches: str, classes: int) -> str:
    """A class activation map: what each patch adds to a class's logit, above the photo's mean patch."""
    op, (_, channels, side, _) = graph.op, graph.shape(patches)
    folded = op("ReduceSum", op("Reshape", slopes, [classes, -1, channels]), [1], keepdims=0)
    scores = op("MatMul", folded, graph.unit(op("Reshape", patches, [channels, -1]), axis=0))
    scores = op("Reshape", scores, [1, classes, side, side])
    if side >= FINE_GRID:
        scores = op("AveragePool", scores, kernel_shape=(3, 3), pads=(1, 1, 1, 1))
    above = op("Relu", op("Sub", scores, op("ReduceMean", scores, [2, 3])))
    return op("Div", above, op("Add", op("ReduceMax", above, [2, 3]), TINY))


def runner(graph: onnx.ModelProto) -> Callable[[Array], tuple[Array, float, Array]]:
    """From one picture to probabilities, OOD score and evidence."""
    session = open_session(graph)

    def run(pixels: Array) -> tuple[Array, float, Array]:
        shares, ood_score, _, evidence, _ = session.run(None, {"pixels": pixels[None]})
        return shares[0], float(ood_score[0]), evidence[0]

    return run
