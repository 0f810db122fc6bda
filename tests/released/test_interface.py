"""A program written against a release keeps working. Only additions pass."""

import pytest
from released import surface, using
from released.using import for_each, for_each_release

import leafcoop


@for_each_release
def test_names_parameters_and_attributes_stay(release):
    then = release.interface
    assert set(then["exported"]) - set(leafcoop.__all__) == set()
    assert surface.lost_from_python(then["python"], surface.python(then["exported"])) == []


@for_each_release
def test_commands_arguments_and_flags_stay(release):
    assert surface.lost_from_commands(release.interface["commands"], surface.commands()) == []


@for_each("interface", "json")
def test_json_keys_stay(release, entry):
    """Those of `train`, `study`, `farm join` and networked runs are held where other tests run them."""
    with using.without_npm():
        now = surface.keys(using.printed(entry))
    assert surface.lost_keys(release.interface["json"][entry], now) == []


@for_each_release
def test_routes_and_their_keys_stay(release):
    with using.without_npm():
        now = surface.routes("exported/model.onnx", "photos/new/rust-0.jpg")
    for route, then in release.interface["routes"].items():
        assert now[route]["status"] == then["status"], route
        assert surface.lost_keys(then["keys"], now[route]["keys"]) == [], route


@pytest.mark.parametrize("line", ["diagnose missing-model missing.jpg --json", "privacy --no-such-flag"])
def test_a_users_mistake_exits_with_2_and_prints_no_result(line):
    assert using.run(line)[:2] == (2, "")


def function(*parameters):
    return {"f": {"parameters": [{"kind": "POSITIONAL_OR_KEYWORD", **each} for each in parameters]}}


A, B = {"name": "a"}, {"name": "b", "default": 1}


@pytest.mark.parametrize(
    ("now", "allowed"),
    [
        (function(A, B, {"name": "c", "default": None}), True),
        (function(A | {"default": 0}, B), True),
        (function(A, {"name": "c", "default": None}, B), False),
        (function(A, B, {"name": "c", "kind": "KEYWORD_ONLY"}), False),
        (function(A, B | {"name": "c"}), False),
        (function(A, B | {"default": 2}), False),
        (function(A, B | {"kind": "KEYWORD_ONLY"}), False),
        ({}, False),
    ],
)
def test_only_additions_to_a_signature_are_allowed(now, allowed):
    assert (surface.lost_from_python(function(A, B), now) == []) == allowed


@pytest.mark.parametrize(
    ("change", "allowed"),
    [
        ({"default": 32}, True),
        ({"default": 16}, False),
        ({"required": True}, False),
        ({"value": False}, False),
    ],
)
def test_a_flag_may_take_the_default_that_its_help_stated(change, allowed):
    flag = {"value": True, "multiple": False, "required": False, "default": None, "documented": "32"}
    then, now = ({"train": {"arguments": [], "flags": {"--batch": each}}} for each in (flag, flag | change))
    assert (surface.lost_from_commands(then, now) == []) == allowed


@pytest.mark.parametrize(
    ("now", "allowed"),
    [
        ({"a": 1, "new": 1, "b": [{"c": 1, "d": 1}]}, True),
        ({"b": [{"c": 1}], "a": 1}, False),
        ({"a": 1, "b": [{"d": 1}]}, False),
        ({"a": 1, "b": {"c": 1}}, False),
    ],
)
def test_only_additions_to_keys_are_allowed(now, allowed):
    assert (surface.lost_keys(surface.keys({"a": 1, "b": [{"c": 1}]}), surface.keys(now)) == []) == allowed
