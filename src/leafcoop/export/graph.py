"""From a saved model to an ONNX graph, by tracing the modules that Python runs."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from PIL import Image

from leafcoop.data import quality
from leafcoop.data.masks import background_of, mask_colours
from leafcoop.data.stores import squash
from leafcoop.errors import LeafcoopError
from leafcoop.export.contract import KEY, Contract, Hints, Masks
from leafcoop.export.runtime import OUTPUTS, ExportedModel
from leafcoop.model.mask_scores import leaf_and_stress
from leafcoop.model.storage import SavedModel
from leafcoop.progress import track
from leafcoop.sums import Array
from leafcoop.tasks.classification.head import LEAST_CONFIDENCE, LEAST_LEAD
from leafcoop.tasks.classification.module import EXACT, Classifier
from leafcoop.tasks.segmentation.module import Segmenter
from leafcoop.tasks.segmentation.tiling import side_for

OPSET = 18
_MOST_BYTES = 2_000_000_000
"""Of one ONNX file."""


def contract_of(model: SavedModel, farm: str | None) -> Contract:
    card, masks = model.card, None
    classes, side = card.classes, card.encoder.preprocessing.size
    if card.task == "masks":
        side, (leaf, stress) = side_for(side), leaf_and_stress(classes)
        masks = Masks(
            tile=model.segmenter(farm)["tile"].tolist(),
            colours=tuple(mask_colours(card.labels, classes)),
            background=background_of(classes),
            leaf=tuple(leaf),
            stress=tuple(stress),
        )
    else:
        classes = tuple(classes[at] for at in model.head(farm).known.nonzero()[0])
    return Contract(
        task=card.task,
        classes=classes,
        side=side,
        resize=card.encoder.preprocessing.resize,
        least_confidence=LEAST_CONFIDENCE,
        least_lead=LEAST_LEAD,
        hints=Hints(**{name: getattr(quality, name.upper()) for name in Hints.model_fields}),
        masks=masks,
        privacy=(*card.privacy.guarantee, *card.privacy.trust),
    )


def graph_of(model: SavedModel, farm: str | None, contract: Contract) -> onnx.ModelProto:
    """In float32, and seen to answer as Python does."""
    card, probe = model.card, _probe(contract.side)
    module: Classifier | Segmenter
    if contract.masks:
        module = Segmenter(card.encoder, len(card.classes), model.segmenter(farm), EXACT)
        scores, ood_score = module.run(probe)
        expected, strange = torch.tensor(scores).softmax(dim=0).numpy(), ood_score > 1
    else:
        head = model.head(farm)
        module = Classifier(card.encoder, head)
        with torch.inference_mode():
            predictions = head.predict(module.network(torch.tensor(probe)[None]).numpy())
        expected, strange = predictions.probabilities[0, head.known], bool(predictions.unfamiliar[0])
    cure = "Train with another --encoder, or give `leafcoop diagnose` the model's folder."
    if sum(tensor.nbytes for tensor in module.state_dict().values()) > _MOST_BYTES:
        raise LeafcoopError(f"The encoder {card.encoder.name} is over the 2 GB that ONNX can hold. {cure}")
    try:
        [graph] = (_traced(each, probe, OUTPUTS[contract.task]) for each in track([module], "Tracing", 1))
    except Exception as error:  # tracing passes on whatever a network's code raises
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise LeafcoopError(
            f"The encoder {card.encoder.name} cannot be exported ({cause}). {cure}"
        ) from error
    outputs = ExportedModel(serialised(graph, contract)).run(probe)
    found = (
        torch.tensor(outputs["logits"]).softmax(dim=0).numpy() if contract.masks else outputs["probabilities"]
    )
    if not np.abs(found - expected).sum(axis=0).mean() < 0.02 or (outputs["strangeness"] > 1) != strange:
        raise LeafcoopError(
            f"Exported, the encoder {card.encoder.name} answers otherwise than in Python. {cure}"
        )
    return graph


def serialised(graph: onnx.ModelProto, contract: Contract) -> bytes:
    onnx.helper.set_model_props(graph, {KEY: contract.model_dump_json()})
    return bytes(graph.SerializeToString())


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
    return program.model_proto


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
