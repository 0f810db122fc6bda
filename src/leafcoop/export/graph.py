"""From a saved model to an ONNX graph, with what it says of itself."""

import onnx

from leafcoop.data import quality
from leafcoop.encoders.vit import has_graph
from leafcoop.export.contract import FEATURES, KEY, Contract, Hints
from leafcoop.export.layout import put_encoder_first
from leafcoop.model.card import SavedModel
from leafcoop.model.diagnosis import LEAST_CONFIDENCE, LEAST_LEAD
from leafcoop.model.shortlist import UNCALIBRATED


def contract_of(model: SavedModel, farm: str | None) -> Contract:
    card, diagnoser = model.card, model.diagnoser(farm)
    contract = Contract(
        task=card.task,
        classes=diagnoser.classes,
        **diagnoser.contract_fields(),
        resize=card.encoder.preprocessing.resize,
        least_confidence=LEAST_CONFIDENCE,
        least_lead=LEAST_LEAD,
        precision="int8" if card.encoder.reads_text and has_graph(card.encoder) else "fp32",
        hints=Hints(**{name: getattr(quality, name.upper()) for name in Hints.model_fields}),
        privacy=(*card.privacy.guarantee, *card.privacy.trust),
        encoder=card.encoder.identity,
    )
    is_second = contract.crops or contract.described_only or contract.shortlist_threshold != UNCALIBRATED
    least_severity = contract.masks and contract.masks.least_severity
    return contract.model_copy(update={"format": 2 if is_second or least_severity else 1})


def graph_of(model: SavedModel, farm: str | None, contract: Contract) -> onnx.ModelProto:
    """In float32, but for an image tower's weights."""
    if (graph := model.graph(farm)) is not None:
        return graph
    from leafcoop.export.tracing import traced_graph

    return traced_graph(model, farm, contract)


def serialised(graph: onnx.ModelProto, contract: Contract) -> bytes:
    """The content of `model.onnx`."""
    if graph.graph.output[-1].name == FEATURES:
        graph.graph.output.pop()
    put_encoder_first(graph.graph)
    onnx.helper.set_model_props(graph, {KEY: contract.model_dump_json()})
    return bytes(graph.SerializeToString())
