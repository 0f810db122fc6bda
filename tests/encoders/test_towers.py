"""SigLIP's two towers, against the transformers library's."""

import shutil

import made
import made_descriptions
import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer

import leafcoop
from leafcoop.data.labels import Labels
from leafcoop.encoders.devices import EXACT
from leafcoop.encoders.pinned import pin_with
from leafcoop.encoders.pytorch import Network
from leafcoop.encoders.runtime import runtime_for
from leafcoop.encoders.spec import find_encoder
from leafcoop.encoders.text_tower import class_vectors, embed_texts, phrases_for
from leafcoop.errors import LeafcoopError

PIXELS = np.array([made.picture(colour, 1, (56, 56)) for colour in made.COLOURS.values()])


def unit(rows):
    return torch.nn.functional.normalize(rows.detach(), dim=1).numpy()


def test_the_image_tower_gives_the_whole_networks_embedding_in_both_runtimes(tiny_siglip):
    encoder, whole = (
        find_encoder(tiny_siglip, quality="field"),
        transformers.AutoModel.from_pretrained(tiny_siglip),
    )
    features = runtime_for(encoder)(PIXELS)
    expected = unit(whole.vision_model(torch.tensor(PIXELS).permute(0, 3, 1, 2) / 127.5 - 1).pooler_output)

    assert features.shape == (4, 64)
    np.testing.assert_allclose(features[:, :32] * 2**0.5, expected, atol=0.02)
    np.testing.assert_allclose(features, Network(encoder, EXACT).features(PIXELS), atol=2e-6)


def test_the_text_tower_gives_the_librarys_embedding(tiny_siglip):
    tokens = Tokenizer.from_file(str(tiny_siglip / "tokenizer.json")).encode("a green leaf").ids
    tower = transformers.AutoModel.from_pretrained(tiny_siglip).text_model
    expected = unit(tower(torch.tensor([tokens + [0] * 9])).pooler_output)

    found = embed_texts(["A Green leaf", "leaf " * 99], find_encoder(tiny_siglip, quality="field"))
    np.testing.assert_allclose(found[:1], expected, atol=1e-4)


def test_without_the_quality_the_network_is_pooled_as_any_other(tiny_siglip):
    assert find_encoder(tiny_siglip).pooling == "whole-and-peak"


@pytest.mark.parametrize(
    ("name", "crops", "expected"),
    [
        ("brown_spot", {}, ("leaf, brown spot",)),
        ("blast", {"rice": ("blast",), "wheat": ("blast",)}, ("rice leaf, blast", "wheat leaf, blast")),
        ("Bell_pepper leaf spot", {"bell pepper": ("Bell_pepper leaf spot",)}, ("Bell pepper leaf spot",)),
    ],
)
def test_a_name_stands_in_for_a_description(name, crops, expected):
    assert phrases_for(Labels(classes={name: ()}, crops=crops), name) == expected


def test_braces_in_a_description_are_text(tiny_siglip):
    labels = Labels(classes={"a": (), "b": ()}, descriptions={"a": ("{0} {x}", "green leaf")})
    vectors = class_vectors(labels, find_encoder(tiny_siglip, quality="field"))
    assert np.square(vectors).sum(axis=1) == pytest.approx([2, 2])


def test_a_memory_stick_carries_the_image_tower_alone(tiny_siglip, tmp_path, monkeypatch):
    copy = leafcoop.export_encoder(out=tmp_path / "stick", encoder=tiny_siglip, quality="field")
    monkeypatch.setenv("LEAFCOOP_CACHE", str(tmp_path / "cache"))
    carried = find_encoder(tmp_path / "stick")

    assert copy.size < (tiny_siglip / "model.safetensors").stat().st_size / 1.5
    assert carried.identity == find_encoder(tiny_siglip, quality="field").identity
    with pytest.raises(LeafcoopError, match="only its half for photos"):
        class_vectors(made_descriptions.labels(), carried)


def test_what_cannot_read_descriptions_is_named(tiny_siglip, tmp_path, monkeypatch):
    monkeypatch.setenv("LEAFCOOP_CACHE", str(tmp_path / "cache"))
    with pytest.raises(LeafcoopError, match="takes a SigLIP network"):
        find_encoder(made.encoder(tmp_path / "dino"), quality="field")
    with pytest.raises(LeafcoopError, match="takes only 56 pixels"):
        find_encoder(tiny_siglip, 112, "field")
    folder = shutil.copytree(tiny_siglip, tmp_path / "copy", ignore=shutil.ignore_patterns("tokenizer.json"))
    with pytest.raises(LeafcoopError, match=r"Cannot read .*tokenizer\.json"):
        embed_texts(["leaf"], find_encoder(folder, quality="field"))


def test_the_real_tower_has_the_pinned_digest_and_names_real_leaves(real_data, tmp_path):
    (tmp_path / "labels.toml").write_text(
        '[labels]\nrust = []\nvine = []\n[descriptions]\nrust = "corn leaf with rust"\nvine = "grape leaf"'
    )
    model = leafcoop.start(tmp_path / "labels.toml")
    photos = [min(real_data.glob(f"plantdoc/train/{name}/*")) for name in ("Corn rust leaf", "grape leaf")]
    made.picture((128, 128, 128), 0).save(tmp_path / "grey.png")

    assert pin_with(model.card.encoder.digest).is_tower
    assert [each.label for each in model.diagnose(photos)] == ["rust", "vine"]
    assert model.diagnose(tmp_path / "grey.png")[0].unsure
