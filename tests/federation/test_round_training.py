import json

import made
import pytest
from safetensors.numpy import load_file

import leafcoop
from leafcoop.data import stores


@pytest.mark.parametrize(
    "method",
    [
        "fedavg",
        "qfedavg",
        "fedprox",
        "fedbn",
        "moon",
        "lf-fedavg",
        "pt-fedavg",
        "privagrivolt",
        "pooled",
        "alone",
    ],
)
def test_every_method_learns_from_scratch(method, command, farms, tiny_encoder, tmp_path):
    """From `oneshot`, these farms are diagnosed rightly before any update."""
    out = tmp_path / "model"
    flags = ["--method", method, "--encoder", tiny_encoder, "--hand-over-photos", "--json"]
    flags += ["--start", "scratch", "--rounds", 3, "--local-epochs", 3, "--lr", 0.1]
    found = json.loads(command("train", *farms, "--out", out, *flags)[1])
    if method != "alone":  # which has no curve
        first, last = found["curve"][0], found["curve"][-1]
        assert last["loss"] < 0.8 * first["loss"]
        # Photos that were handed over are trained on first, with no validation.
        assert method in ("lf-fedavg", "pt-fedavg") or first["accuracy"] < 0.5
    assert (found["shared"] or found["alone"])["accuracy"] == 1
    assert (found["photos_handed_over"] > 0) == (method in ("lf-fedavg", "pt-fedavg", "pooled"))
    assert leafcoop.load(out).evaluate(farms).accuracy == 1
    assert ("<polyline" in (out / "report.html").read_text(encoding="utf-8")) == (method != "alone")
    assert not (out / ".checkpoints").exists()


def test_rounds_begin_at_oneshot_and_lower_its_loss(farms, tiny_encoder):
    recipe = {"lr": 1, "local_epochs": 5}
    training = leafcoop.train(farms, encoder=tiny_encoder, method="fedavg", rounds=3, recipe=recipe)
    first, _, last = training.findings.curve
    assert first.accuracy == training.model.evaluate(farms).accuracy == 1
    assert last.loss < 0.7 * first.loss


def test_the_last_blocks_are_tuned_saved_and_used(farms, tiny_encoder, tmp_path, monkeypatch):
    decoded, decode = [], stores.decode
    monkeypatch.setattr(stores, "decode", lambda data, **flags: decoded.append(data) or decode(data, **flags))
    recipe = leafcoop.Recipe(train="blocks", blocks=1, augment=True, start="scratch", lr=0.1, local_epochs=2)
    training = leafcoop.train(
        farms, out=tmp_path / "model", encoder=tiny_encoder, method="fedavg", rounds=3, recipe=recipe
    )
    assert len(decoded) == len(set(decoded)) == 72
    model, new = leafcoop.load(tmp_path / "model"), made.farm(tmp_path / "new", ["rust", "mildew"], 3)
    tuned, given = model.card.encoder.tuning.tensors, load_file(tiny_encoder / "model.safetensors")
    assert {name.split(".")[0] for name in tuned} == {"encoder", "layernorm"}
    # The head alone could learn these colours.
    block = "encoder.layer.0.mlp.fc2.weight"
    assert abs(tuned[block] - given[block]).max() > 1e-3
    assert training.findings.curve[-1].loss < 0.5 * training.findings.curve[0].loss
    assert model.diagnose(new) == training.model.diagnose(new)
    assert model.evaluate(new).accuracy == model.adapt(farms[0]).model.evaluate(new).accuracy == 1


def test_an_untrained_network_learns_whole_with_its_buffers(farms, tmp_path):
    recipe = {"train": "all", "start": "scratch", "batch": 8, "local_epochs": 4, "lr": 0.03}
    leafcoop.train(
        farms,
        out=tmp_path / "model",
        encoder="untrained:test_resnet",
        size=32,
        method="pooled",
        rounds=4,
        recipe=recipe,
    )
    model = leafcoop.load(tmp_path / "model")
    counts = [array for name, array in model.card.encoder.tuning.tensors.items() if name.endswith("tracked")]
    assert all(count.dtype == "int64" and count == counts[0] > 100 for count in counts)
    assert model.evaluate(made.farm(tmp_path / "new", ["rust", "healthy", "mildew"], 4)).accuracy == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--method pt-fedavg", "add --hand-over-photos"),
        ("--method lf-fedavg --hand-over-photos --epsilon 1", "refuses --epsilon"),
        ("--method lf-fedavg --hand-over-photos --large-farms nobody", "--large-farms nobody"),
        ("--method fedavg --compress 8bit", "give --no-masking"),
        ("--method fedavg --q 1", "--q needs --method qfedavg"),
        ("--method fedavg --augment", "needs --train"),
        ("--method fedavg --momentum 1", "--momentum 1"),
        ("--method fedavg --train blocks --blocks 9", "the encoder has 1"),
        ("--method fedbn --train all", "needs BatchNorm"),
        ("--method moon --epsilon 1", "use --unit farm"),
        ("--lr 0.1", "needs a round-based --method"),
        ("--method fedavg --encoder untrained:nothing", "name adsnn-bo or a timm network"),
    ],
)
def test_flags_that_do_not_fit_are_refused(flags, cause, command, farms, tiny_encoder, tmp_path):
    code, _, told = command(
        "train", *farms, "--out", tmp_path / "model", "--encoder", tiny_encoder, *flags.split()
    )
    assert code == 2
    assert cause in told
