"""Describing what a program can rely on, and finding what a later description has lost."""

import base64
import dataclasses
import inspect
import re
import sys
import typing
from functools import cached_property
from pathlib import Path, PurePath

import httpx
import pytest
import typer
from pydantic import BaseModel
from released import using

import leafcoop

_POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD", "VAR_POSITIONAL")
_DATA = {*using.FARMS, *using.CLASSES, "west", "gone", "background", "leaf", "lesion"}
"""Keys that come from the photos and not from the program."""


def python(exported):
    """An entry for each of these names, and for each type that their attributes and results lead to.

    Entries are named by the way there, as `Model.card.encoder` or `study_rice()`, so that a class that is not
    exported may move and take another name. Methods count only on exported classes and on direct results.
    """
    named = {name: getattr(leafcoop, name) for name in exported if name in leafcoop.__all__}
    found = {}

    def follow(path, annotation, parents=(), methods=False):
        kinds = _own_types(annotation)
        if known := sorted(name for name, each in named.items() if each in kinds):
            found[path] = {"is": known}
        for kind in kinds:
            if kind not in named.values() and kind not in parents:
                describe(path, kind, parents, methods)

    def call(path, function):
        found[path] = {"parameters": _parameters(function)}
        follow(f"{path}()", _hints(inspect.unwrap(function)).get("return"), methods=True)

    def describe(path, kind, parents, methods):
        fields, attributes, functions = _members(kind)
        entry = found.setdefault(path, {})
        entry["fields"] = [*dict.fromkeys([*entry.get("fields", ()), *fields])]
        entry["attributes"] = sorted({*entry.get("attributes", ()), *attributes})
        entry["bases"] = [base.__name__ for base in kind.__mro__[:-1] if base.__module__ == "builtins"]
        for name, annotation in attributes.items():
            follow(f"{path}.{name}", annotation, (*parents, kind))
        for name in functions if methods else ():
            call(f"{path}.{name}", getattr(kind, name))

    for name, value in named.items():
        if not inspect.isclass(value):
            call(name, value)
            continue
        if not issubclass(value, Exception):
            found[name] = {"parameters": _parameters(value)}
        describe(name, value, (), True)
    if "ExportedModel" in named:  # its constructor sets this, so the class does not show it
        follow("ExportedModel.contract", type(leafcoop.load_exported("exported/model.onnx").contract))
    return found


def _is_own(kind):
    return inspect.isclass(kind) and kind.__module__.partition(".")[0] == "leafcoop"


def _own_types(annotation):
    if _is_own(annotation):
        return [annotation]
    return [kind for part in typing.get_args(annotation) for kind in _own_types(part)]


def _hints(owner):
    try:
        return typing.get_type_hints(owner)
    except NameError:  # a name that is imported only for type checkers
        modules = [module for name, module in list(sys.modules.items()) if name.startswith("leafcoop.")]
        classes = {name: each for module in modules for name, each in vars(module).items() if _is_own(each)}
        return typing.get_type_hints(owner, localns=classes | vars(sys.modules[owner.__module__]))


def _members(kind):
    """The names of its fields in order, the annotation of each public attribute, and its methods' names."""
    if issubclass(kind, BaseModel):
        attributes = {name: field.annotation for name, field in kind.model_fields.items()}
        fields = list(attributes)
    else:
        attributes = _hints(kind)
        fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    functions = set()
    for base in filter(_is_own, kind.__mro__):
        for name, member in vars(base).items():
            if name.startswith(("_", "model_")):  # the second are pydantic's
                continue
            if isinstance(member, property | cached_property):
                getter = member.fget if isinstance(member, property) else member.func
                attributes[name] = _hints(getter).get("return")
            elif name not in attributes and inspect.isroutine(member):
                functions.add(name)
    public = {name: annotation for name, annotation in attributes.items() if not name.startswith("_")}
    return [name for name in fields if name in public], public, sorted(functions)


def _parameters(function):
    return [
        {"name": each.name, "kind": each.kind.name}
        | ({} if each.default is each.empty else {"default": _plain(each.default)})
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]


def _plain(value):
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, PurePath):
        return value.as_posix()
    if isinstance(value, tuple | list):
        return [_plain(each) for each in value]
    return {} if value == {} else "<function>" if callable(value) else "<object>"


def lost_from_python(then, now):
    lost = []
    for path, old in then.items():
        if (new := now.get(path)) is None:
            lost.append(f"{path} is gone")
            continue
        for part in ("is", "attributes", "bases"):
            lost += [f"{path} lost {name}" for name in old.get(part, ()) if name not in new.get(part, ())]
        lost += _out_of_order(path, old.get("fields", []), new.get("fields", []))
        if "parameters" in old:
            lost += _lost_parameters(path, old["parameters"], new.get("parameters", []))
    return lost


def _lost_parameters(path, then, now):
    before, after = ([each["name"] for each in side if each["kind"] in _POSITIONAL] for side in (then, now))
    lost = [] if after[: len(before)] == before else [f"{path} took {before} by position, and takes {after}"]
    today = {each["name"]: each for each in now}
    for old in then:
        new = today.pop(old["name"], None)
        if new is None or new["kind"] not in (old["kind"], "POSITIONAL_OR_KEYWORD"):
            lost.append(f"{path} took {old}, and takes {new}")
        elif "default" in old and new.get("default", ...) != old["default"]:
            lost.append(f"{path} had the default {old}, and has {new}")
    added = [name for name, new in today.items() if "default" not in new and "VAR_" not in new["kind"]]
    return lost + [f"{path} now requires {name}" for name in added]


def _out_of_order(path, then, now):
    return [] if [name for name in now if name in then] == then else [f"{path} had {then}, and has {now}"]


def commands():
    """Each command's arguments in order, and its flags by spelling."""
    apps = []
    with pytest.MonkeyPatch.context() as patch:  # the app is caught as it is called, wherever it is defined
        patch.setattr(typer.Typer, "__call__", lambda app, *_, **__: apps.append(app))
        using.run("")
    found = {}

    def describe(path, command, parent):
        context = command.context_class(command, parent=parent, **command.context_settings)
        arguments, flags = [], {name: {"value": False} for name in context.help_option_names}
        for each in command.params:
            entry = {
                "value": not getattr(each, "is_flag", False),
                "multiple": each.multiple or each.nargs == -1,
                "required": each.required,
                "default": _plain(each.default),
            }
            if said := re.search(r"\[default: (.*)\]", each.help or ""):
                entry["documented"] = said[1]
            if each.param_type_name == "argument":
                arguments.append(entry)
            else:
                flags |= dict.fromkeys(each.opts, entry)
                flags |= dict.fromkeys(each.secondary_opts, entry | {"negates": True})
        found[path] = {"arguments": arguments, "flags": dict(sorted(flags.items()))}
        for name, child in getattr(command, "commands", {}).items():
            describe(f"{path} {name}", child, context)

    describe("leafcoop", typer.main.get_command(apps[0]), None)
    return found


def lost_from_commands(then, now):
    lost = []
    for path, command in then.items():
        if path not in now:
            lost.append(f"{path} is gone")
            continue
        before, after = (
            {f"argument {n}": each for n, each in enumerate(side["arguments"], 1)} | side["flags"]
            for side in (command, now[path])
        )
        for name, old in before.items():
            if name not in after or not _still_takes(old, after[name]):
                lost.append(f"{path} {name} was {old}, and is {after.get(name)}")
        added = [name for name, new in after.items() if name not in before and new.get("required")]
        lost += [f"{path} now requires {name}" for name in added]
    return lost


def _still_takes(old, new):
    return (
        all(old.get(key) == new.get(key) for key in ("value", "multiple", "negates"))
        and (old.get("required") or not new.get("required"))
        and (old.get("required") or _same_default(old, new))
    )


def _same_default(old, new):
    """None stands for the default that the help states, so either may take the other's place."""
    first, second = old.get("default"), new.get("default")
    if first is not None and second is not None:
        return first == second
    if first is None and second is None:
        return True
    stated, actual = (old.get("documented"), second) if first is None else (new.get("documented"), first)
    if isinstance(actual, bool):
        return stated == "on" if actual else stated in (None, "off")
    if isinstance(actual, int | float):
        return bool(re.fullmatch(r"[\d.e-]+", stated or "")) and float(stated) == actual
    return actual in (stated, [])


def keys(value, path="", found=None):
    """The keys of each object in a JSON value, in order, by the path to it."""
    found = {} if found is None else found
    if isinstance(value, list):
        found.setdefault(path, [])
        for each in value:
            keys(each, f"{path}[]", found)
    elif isinstance(value, dict):
        names = ["*"] * len(value) if value.keys() <= _DATA else list(value)
        found[path] = [*dict.fromkeys([*found.get(path, ()), *names])]
        for name, each in zip(names, value.values(), strict=True):
            keys(each, f"{path}.{name}", found)
    return found


def lost_keys(then, now):
    return [
        line
        for path, names in then.items()
        for line in (_out_of_order(path, names, now[path]) if path in now else [f"{path} is gone"])
    ]


def routes(model, photo):
    """The status of the server's answer to each kind of request, and its keys."""
    data = Path(photo).read_bytes()
    plant = {"photos": [base64.b64encode(data).decode()] * 2}
    with leafcoop.serve(model, port=0) as server, httpx.Client(base_url=server.url, trust_env=False) as http:
        replies = {
            "GET /v1/model": http.get("/v1/model"),
            "POST /v1/diagnose, a photo": http.post("/v1/diagnose", content=data),
            "POST /v1/diagnose, a plant": http.post("/v1/diagnose", json=plant),
            "POST /v1/diagnose, no photo": http.post("/v1/diagnose", content=b"words"),
            "POST /v1/diagnose, a form": http.post("/v1/diagnose", files={"photo": data}),
            "GET /files.json": http.get("/files.json"),
            "GET /missing": http.get("/missing"),
        }
        bodies = {name: reply.json() for name, reply in replies.items()}
        replies |= {f"GET {path}": http.get(path) for path in ("/", "/model.onnx", "/openapi.json")}
    # The page's own files may change, as the page that reads the list changes with them.
    bodies["GET /files.json"]["files"] = {"model.onnx": bodies["GET /files.json"]["files"]["model.onnx"]}
    bodies["GET /openapi.json"] = {
        path: {method: {operation["operationId"]: None} for method, operation in methods.items()}
        for path, methods in replies["GET /openapi.json"].json()["paths"].items()
    }
    return {
        name: {"status": reply.status_code, "keys": keys(bodies.get(name))} for name, reply in replies.items()
    }
