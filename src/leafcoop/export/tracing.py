"""From a saved model to an ONNX graph by tracing its PyTorch module, where it has no graph of its own."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from PIL import Image

from leafcoop.data.pictures import squash
from leafcoop.encoders.graph import OPSET
from leafcoop.errors import LeafcoopError, first_line
from leafcoop.export.contract import FEATURES, Contract
from leafcoop.export.graph import serialised
from leafcoop.export.runtime import ExportedModel
from leafcoop.model.card import SavedModel
from leafcoop.progress import track
from leafcoop.sums import Array
from leafcoop.tasks import diagnoser_class

_MOST_BYTES = 2_000_000_000
"""Of one ONNX file."""


def traced_graph(model: SavedModel, farm: str | None, contract: Contract) -> onnx.ModelProto:
    """Checked against Python's answer to one probe picture."""
    card, probe = model.card, _probe(contract.side)
    module, expected, unfamiliar = model.module(farm, probe)
    kind = diagnoser_class(card.task)
    cure = "Train with another --encoder, or give `leafcoop diagnose` the model's folder."
    if sum(tensor.nbytes for tensor in module.state_dict().values()) > _MOST_BYTES:
        raise LeafcoopError(f"The encoder {card.encoder.name} is over the 2 GB that ONNX can hold. {cure}")
    try:
        [graph] = (_traced(each, probe, kind.outputs) for each in track([module], "Tracing", 1))
    except Exception as error:  # tracing passes on whatever a network's code raises
        cause = first_line(error.__cause__ or error)
        raise LeafcoopError(
            f"The encoder {card.encoder.name} cannot be exported ({cause}). {cure}"
        ) from error
    outputs = ExportedModel(serialised(graph, contract)).run(probe)
    found = kind.probabilities(outputs)
    if not np.abs(found - expected).sum(axis=0).mean() < 0.02 or (outputs["strangeness"] > 1) != unfamiliar:
        raise LeafcoopError(
            f"Exported, the encoder {card.encoder.name} answers otherwise than in Python. {cure}"
        )
    return graph


def _traced(module: torch.nn.Module, pixels: Array, outputs: list[str]) -> onnx.ModelProto:
    with _quiet(), torch.no_grad():
        program = torch.onnx.export(
            module,
            (torch.tensor(pixels)[None],),
            input_names=["pixels"],
            output_names=outputs,
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    # Each node is noted with a stack trace, and so with this computer's paths and its user's name.
    ClearMetadataAndDocStringPass()(program.model)
    model: onnx.ModelProto = program.model_proto
    if len(model.graph.output) > len(outputs):  # a classifier's module gives its features last
        model.graph.node.append(
            onnx.helper.make_node("Identity", [model.graph.output.pop().name], [FEATURES])
        )
    return model


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own internals, about which a user can do nothing."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _probe(side: int) -> Array:
    blocks = np.random.default_rng(0).integers((30, 70, 20), (170, 190, 90), (12, 12, 3), np.uint8)
    return np.asarray(squash(Image.fromarray(blocks), side))
