import inspect
import json
import re

import pytest

import leafcoop
from leafcoop.config import KEYWORDS, Recipe, setting


def test_both_ways_to_train_show_every_setting_and_refuse_others():
    for function in (leafcoop.train, leafcoop.Hub.train):
        assert KEYWORDS.keys() <= inspect.signature(function).parameters.keys()
    with pytest.raises(TypeError, match="epsilom"):
        leafcoop.train([], epsilom=1)


@pytest.mark.parametrize("words", [["train"], ["hub", "train"]])
def test_help_has_the_few_common_flags_first_and_every_setting_once(words, command):
    printed = command(*words, "--help")[1]
    flags = re.findall(r"^  --([a-z-]+)", printed, re.MULTILINE)
    settings = {name.replace("_", "-") for name in (*KEYWORDS, *Recipe.model_fields)} - {"recipe"}
    assert settings <= set(flags)
    assert len(flags) == len(set(flags))
    first = printed[: printed.index("Methods:")]
    assert {"--out", "--method", "--epsilon"} <= set(first.split())
    assert "--lr" not in first
    assert re.search(r"--mu X +fedprox: [^[]*\[default: 0\.01\]", " ".join(printed.split()))


def test_a_new_setting_changes_no_digest_until_it_is_used():
    class Later(Recipe):
        weight_decay: float = setting(0, "SGD's weight decay.", ge=0)

    assert Later(lr=0.1).model_dump_json() == Recipe(lr=0.1).model_dump_json()
    assert json.loads(Later(weight_decay=0.5).model_dump_json())["weight_decay"] == 0.5
