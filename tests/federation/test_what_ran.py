"""The card, the findings, the report and the terminal name the algorithm that ran."""

import json

import made_masks
import pytest
from made_cooperative import CLASSES

import leafcoop


@pytest.fixture
def run(command, farms, tiny_encoder, tmp_path):
    (tmp_path / "labels.toml").write_text(CLASSES)

    def train(flags, farms=farms, labels=tmp_path / "labels.toml"):
        out = tmp_path / "model"
        common = ["--out", out, "--encoder", tiny_encoder, "--labels", labels, "--json"]
        code, printed, told = command("train", *farms, *common, *flags.split())
        assert code == 0, told
        found, card = json.loads(printed), json.loads((out / "model.json").read_bytes())
        assert found["method"] == card["method"]
        page = (out / "report.html").read_text(encoding="utf-8")
        assert f"<code>{card['method']}</code>: {found['algorithm']}" in page
        return card, found, told

    return train


def test_fedavg_for_the_unit_photo_is_oneshot_with_as_many_steps(run, tmp_path):
    card, found, told = run("--method fedavg --epsilon 100")
    assert (card["method"], card["recipe"], "rounds" in card) == ("oneshot", None, False)
    assert found["algorithm"] == "private gradient descent on a linear head, in 30 full-batch steps"
    assert told.index("Method oneshot, in place of fedavg") < told.index("Training")
    assert leafcoop.load(tmp_path / "model").card.method == "oneshot"


def test_the_same_holds_for_masks(run, tmp_path):
    fields = [made_masks.farm(tmp_path / "fields" / name, 4) for name in ("north", "south")]
    card, found, _ = run("--method fedavg --epsilon 100 --rounds 2", fields, fields[0] / "labels.toml")
    assert card["method"] == "oneshot"
    assert found["algorithm"].endswith("then private gradient descent in 2 full-batch steps")


@pytest.mark.parametrize(
    ("flags", "method", "algorithm"),
    [
        (
            "fedavg --epsilon 1000 --unit farm",
            "fedavg",
            "SGD on the head, from oneshot, with clipped and noised",
        ),
        ("pooled --sample 0.5", "pooled", "SGD on the head"),
        ("alone", "alone", "SGD on the head"),
        ("privagrivolt", "privagrivolt", "detector in place of a normaliser and no shadow-consistency loss"),
    ],
)
def test_a_card_says_what_was_trained_in_rounds(flags, method, algorithm, run):
    card, found, told = run(f"--rounds 2 --method {flags}")
    assert (card["method"], card["recipe"], card["rounds"]["trained"]) == (method, {}, 2)
    assert algorithm in card["rounds"]["algorithm"] == found["algorithm"] in told


@pytest.mark.parametrize("method", ["pooled", "alone"])
def test_a_baseline_without_rounds_is_in_closed_form(method, run):
    card, found, _ = run(f"--method {method}")
    assert (card["recipe"], found["rounds"], found["algorithm"]) == (
        None,
        None,
        "shrinkage LDA, in closed form",
    )
