"""A SigLIP network with random weights that knows four colours by name, made without PyTorch."""

import json
from dataclasses import replace

import made
import numpy as np
import safetensors.numpy
from tokenizers import Tokenizer, models, pre_tokenizers

from leafcoop.data.labels import Labels
from leafcoop.encoders.runtime import runtime_for
from leafcoop.encoders.spec import find_encoder
from leafcoop.encoders.text_tower import TEMPLATES, embed_texts
from leafcoop.model.prior import Prior

WORDS = {"rust": "orange", "healthy": "green", "mildew": "white", "smut": "blue"}
LABELS = "[labels]\n" + "".join(f"{name} = []\n" for name in WORDS)
LABELS += "[descriptions]\n" + "".join(f'{name} = "{word} leaf"\n' for name, word in WORDS.items())
_WIDTH, _LENGTH = 32, 12


def labels():
    return Labels(
        classes=dict.fromkeys(WORDS, ()), descriptions={n: (f"{w} leaf",) for n, w in WORDS.items()}
    )


def network(folder, taught=True):
    """The text tower's last layer is fitted so that each description points to its colour's embedding."""
    folder.mkdir(parents=True, exist_ok=True)
    words = ["<pad>", "<unk>", "a", "photo", "of", "close", "up", "leaf", *WORDS.values()]
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    both = {"hidden_size": _WIDTH, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
    config = {
        "model_type": "siglip",
        "vision_config": {**both, "image_size": 56, "patch_size": 14},
        "text_config": {**both, "vocab_size": len(words), "max_position_embeddings": _LENGTH},
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text('{"size": 56}')
    tensors = _tensors(len(words))
    _save(tensors, folder)
    if taught:
        encoder = find_encoder(folder, quality="field")
        pixels = np.array([made.picture(made.COLOURS[name], 0, (56, 56)) for name in WORDS])
        targets = runtime_for(encoder)(pixels)[:, :_WIDTH]
        texts = [form.format(f"{word} leaf") for word in WORDS.values() for form in TEMPLATES]
        head = np.linalg.pinv(embed_texts(texts, encoder)) @ np.repeat(targets, len(TEMPLATES), axis=0)
        tensors["text_model.head.weight"] = head.T @ tensors["text_model.head.weight"]
        _save(tensors, folder)
    return folder


def prior(examples, classes, noise=0.0, scale=20.0, seed=0):
    """For `made.examples`: vectors that point roughly to the classes."""
    means = np.array([examples.features[examples.labels == at].mean(axis=0) for at in range(classes)])
    vectors = means + noise * np.random.default_rng(seed).normal(size=means.shape)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return replace(Prior.of(vectors.astype(np.float32)), scale=scale)


def _tensors(words):
    random, square, vector = np.random.default_rng(0), (_WIDTH, _WIDTH), (_WIDTH,)
    mlp = {"mlp.fc1": (16, _WIDTH), "mlp.fc2": (_WIDTH, 16)}
    block = {f"self_attn.{name}_proj": square for name in ("q", "k", "v", "out")}
    block |= {"layer_norm1": vector, "layer_norm2": vector, **mlp}
    blocks = {
        f"encoder.layers.{number}.{name}": shape for number in range(3) for name, shape in block.items()
    }
    pooling = {
        f"head.{name}": shape
        for name, shape in {"attention.out_proj": square, "layernorm": vector, **mlp}.items()
    }
    vision = {
        "embeddings.patch_embedding": (_WIDTH, 3, 14, 14),
        "post_layernorm": vector,
        **blocks,
        **pooling,
    }
    layers = {f"vision_model.{name}.": shape for name, shape in vision.items()}
    layers |= {
        f"text_model.{name}.": shape
        for name, shape in {"final_layer_norm": vector, "head": square, **blocks}.items()
    }
    layers["vision_model.head.attention.in_proj_"] = (3 * _WIDTH, _WIDTH)
    tensors = {
        "vision_model.head.probe": random.normal(size=(1, 1, _WIDTH)),
        "vision_model.embeddings.position_embedding.weight": random.normal(0, 0.1, (16, _WIDTH)),
        "text_model.embeddings.position_embedding.weight": random.normal(0, 0.1, (_LENGTH, _WIDTH)),
        "text_model.embeddings.token_embedding.weight": random.normal(size=(words, _WIDTH)),
        "logit_scale": np.zeros(1),
        "logit_bias": np.zeros(1),
    }
    for name, shape in layers.items():
        tensors[f"{name}weight"] = random.normal(0 if shape[1:] else 1, 0.15, shape)
        tensors[f"{name}bias"] = random.normal(0, 0.05, shape[0])
    return tensors | {"text_model.head.bias": np.zeros(_WIDTH)}


def _save(tensors, folder):
    arrays = {name: np.ascontiguousarray(array, np.float32) for name, array in tensors.items()}
    safetensors.numpy.save_file(arrays, folder / "model.safetensors", {"format": "pt"})
