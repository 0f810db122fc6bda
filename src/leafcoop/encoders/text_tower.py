"""From texts to features that can be compared with a photo's. Only whoever starts a run needs this."""

import hashlib
import math
from collections.abc import Iterator, Sequence

import numpy as np

from leafcoop.data.labels import Labels, name_key
from leafcoop.encoders import image_tower, model_hub
from leafcoop.encoders.cache import Entry, open_cache
from leafcoop.encoders.graph import Graph
from leafcoop.encoders.manifest import weights_digest
from leafcoop.encoders.session import open_session
from leafcoop.encoders.spec import Encoder
from leafcoop.encoders.vit import Layers
from leafcoop.encoders.weights import Transformer, transformer_in
from leafcoop.errors import LeafcoopError, first_line
from leafcoop.progress import track
from leafcoop.sums import Array, normalised

_TOKENIZER = "tokenizer.json"
TEMPLATES = ("{}", "a photo of a {}.", "a close-up photo of a {}.")


def class_vectors(labels: Labels, encoder: Encoder) -> Array:
    """[class, feature]. A photo's features times these are its embedding's cosines with the descriptions."""
    texts = [
        [form.format(each) for each in phrases_for(labels, name) for form in TEMPLATES]
        for name in labels.names
    ]
    found = embed_texts([text for each in texts for text in each], encoder)
    parts = np.split(found, np.cumsum([len(each) for each in texts])[:-1])
    means = normalised(np.array([part.mean(axis=0) for part in parts]), 1e-12)
    # The embedding is the first of the features' two halves.
    return np.pad(math.sqrt(2) * means, [(0, 0), (0, means.shape[1])]).astype(np.float32)


def phrases_for(labels: Labels, name: str) -> tuple[str, ...]:
    """Without a description, the class's own name stands for it, after its crop: "rice leaf, blast"."""
    if given := labels.descriptions.get(name):
        return given
    crops = [crop for crop, own in labels.crops.items() if name in own] or [""]
    starts = (" ".join(w for w in (crop, "leaf") if name_key(w) not in name_key(name)) for crop in crops)
    words = " ".join(name.replace("_", " ").split())
    return tuple(f"{start}, {words}" if start else words for start in starts)


def embed_texts(texts: Sequence[str], encoder: Encoder) -> Array:
    """[text, feature], of length 1. They are cached, so a repeated run does not read the whole network."""
    keys = {text: hashlib.sha256(text.encode()).digest() for text in texts}
    with open_cache(f"texts 1 {encoder.digest}".encode()) as cache:
        found = {text: entry.features for text, key in keys.items() if (entry := cache.get(key))}
        if missing := [text for text in keys if text not in found]:
            for text, features in zip(missing, _embedded(missing, encoder), strict=True):
                cache.put([(keys[text], Entry(features, b""))])
                found[text] = features
    return np.array([found[text] for text in texts])


def _embedded(texts: Sequence[str], encoder: Encoder) -> Iterator[Array]:
    from tokenizers import Tokenizer

    try:
        folder, tower = encoder.source(), encoder.folder()
    except LeafcoopError as error:
        raise LeafcoopError(
            f"To read the classes' descriptions takes the whole of {encoder.name}, which cannot be fetched. "
            f"Check the connection. Or copy that model's folder here, with its {_TOKENIZER}, and give it by "
            "--encoder."
        ) from error
    assert tower
    network = transformer_in(folder, text=True)
    if network is None or weights_digest(folder) != image_tower.description(tower).source:
        raise LeafcoopError(
            f"To read the classes' descriptions takes the whole network, and {folder} holds only its half "
            "for photos, or another network. Leave out --encoder, or give the whole network's folder."
        )
    path = folder / _TOKENIZER
    if encoder.revision and not path.is_file():
        path = model_hub.fetch_file(encoder.name, encoder.revision, _TOKENIZER)
    try:
        tokenizer = Tokenizer.from_buffer(path.read_bytes())
    except (OSError, ValueError) as error:
        raise LeafcoopError(
            f"Cannot read {path} ({first_line(error)}). Copy it from {encoder.name}."
        ) from error
    # The network was trained on lower-case texts, padded to its full length with no mask.
    length, width = network.text_positions().shape
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(**(tokenizer.padding or {}) | {"length": length})
    graph = Graph()
    features = _add_tower(graph, network, graph.input("tokens", np.float32, [length, width]), length)
    session = open_session(graph.outline({"features": features}), weights=graph.weights)
    for text in track(texts, "Reading descriptions", len(texts)):
        yield session.run(None, {"tokens": network.text_input(tokenizer.encode(text.lower()).ids)})[0][0]


def _add_tower(graph: Graph, network: Transformer, tokens: str, length: int) -> str:
    layers, head = Layers(graph, network, length), network.text_head()
    for number in range(network.depth):
        tokens = layers.block(tokens, number)
    last = graph.op("Slice", layers.norm(tokens, network.last_norm()), [length - 1], [length], [0])
    return graph.unit(graph.op("Gemm", last, head.weights, head.bias))
