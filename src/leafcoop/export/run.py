"""Writing a model as `model.onnx`, with the phone page beside it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import onnx
from pydantic import BaseModel

from leafcoop.atomic import write_atomically
from leafcoop.data.folders import find_photos
from leafcoop.data.lists import is_hidden
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.export import page, quantisation
from leafcoop.export.contract import FILE, KEY, Contract
from leafcoop.export.graph import contract_of, graph_of, serialised
from leafcoop.export.page.files import learning_extra
from leafcoop.export.page.learning import learning_files
from leafcoop.export.page.npm import EngineUnavailable
from leafcoop.export.page.texts import read_texts
from leafcoop.export.runtime import ExportedModel
from leafcoop.model.card import SavedModel

_FOR_LEARNING = "So that a phone can learn from corrections, the page made with this model also holds "
_SHARED_EXACTLY = _FOR_LEARNING + (
    "each class's mean and number of photos, and the covariance of all photos' features. Whoever opens the "
    "page can read them, and they can show whether a given photo was used."
)
_SHARED_WITH_NOISE = _FOR_LEARNING + (
    "class means, counts and a covariance. They follow from the sums with noise, and have the same guarantee."
)


class Export(BaseModel, frozen=True):
    model: Path
    page: Path
    precision: Literal["fp32", "int8"]
    bytes: int
    """Of the model's file."""
    check: quantisation.Check | None
    problems: tuple[Problem, ...]
    learning: bool = False
    """Whether the page can learn from corrections, and so holds the shared covariance."""
    privacy: tuple[str, ...] = ()
    """The export's privacy statement. With `learning`, its last sentence is on what that reveals."""


def export(
    model: SavedModel,
    out: Path,
    advice: Path | None = None,
    int8: Sequence[Path] | None = None,
    farm: str | None = None,
    *,
    words: Path | None = None,
    fp32: bool = False,
    learning: bool = True,
    extra: page.PageExtra | None = None,
) -> Export:
    """As `Model.export`. If the page cannot be made, an earlier export in `out` is left as it is."""
    if fp32 and int8 is not None:
        raise LeafcoopError("--fp32 and --int8 ask for different forms. Give one of them.")
    contract, problems = contract_of(model, farm), list[Problem]()
    _check_destination(out, [advice, words])
    read_texts(advice, words, contract)  # a mistake in them is told before the long work
    shared = learning_files(model) if learning else {}
    if shared:
        sentence = _SHARED_WITH_NOISE if model.card.privacy.epsilon else _SHARED_EXACTLY
        contract = contract.model_copy(update={"privacy": (*contract.privacy, sentence)})
    extra = learning_extra(shared) | (extra or page.PageExtra())
    data, contract, check = _model_file(model, farm, contract, int8, fp32, problems)
    try:
        problems += page.write_page(out, advice, words=words, extra=extra, model=data)
    except EngineUnavailable as error:
        if page.holds_page(out):
            raise EngineUnavailable(f"{error} The earlier export in {out} is unchanged.") from None
        write_atomically(out / FILE, data)
        raise EngineUnavailable(f"{error} {FILE} was written without a page.") from None
    if (owner := model.card.personal_to) is not None:
        message = f"This is {owner}'s personal model. Whoever opens the page gets a copy of it."
        problems.append(Problem("personal_model", message))
    return Export(
        model=out / FILE,
        page=out / "index.html",
        precision=contract.precision,
        bytes=len(data),
        check=check,
        problems=tuple(problems),
        learning=bool(shared),
        privacy=contract.privacy,
    )


def _model_file(
    model: SavedModel,
    farm: str | None,
    contract: Contract,
    int8: Sequence[Path] | None,
    fp32: bool,
    problems: list[Problem],
) -> tuple[bytes, Contract, quantisation.Check | None]:
    """In int8 if that passes its check on the photos `int8` or, with none, is known to be safe."""
    if contract.precision == "int8":
        if fp32:
            message = "This encoder's weights are in int8 on every computer, so --fp32 changes nothing."
            problems.append(Problem("int8_already", message))
        return serialised(graph_of(model, farm, contract), contract), contract, None
    photos = None if int8 is None else find_photos(int8)
    if photos is not None and len(photos) < quantisation.LEAST_PHOTOS:
        raise LeafcoopError(
            f"--int8 needs {quantisation.LEAST_PHOTOS} photos or more, and was given {len(photos)}."
        )
    graph = graph_of(model, farm, contract)
    if photos is None and (fp32 or not quantisation.is_known_safe(model.card.encoder)):
        return serialised(graph, contract), contract, None
    small_contract = contract.model_copy(update={"precision": "int8"})
    small = serialised(quantisation.quantised(graph), small_contract)
    if photos is None:
        return small, small_contract, None
    data = serialised(graph, contract)
    check = quantisation.check(ExportedModel(data), ExportedModel(small), photos, problems)
    if check.passed:
        return small, small_contract, check
    problems.append(
        Problem("int8_refused", f"int8 failed its check, so the model is in fp32. {check.summary}")
    )
    return data, contract, check


def _check_destination(folder: Path, given: Sequence[Path | None]) -> None:
    """The whole folder is to be published, and some of its names are replaced."""
    own = {os.path.realpath(path) for path in given if path is not None}
    held = [p.name for p in folder.glob("*") if not is_hidden(p.name) and os.path.realpath(p) not in own]
    if held and not _is_export(folder, held):
        raise LeafcoopError(f"--out {folder} holds files and is not an earlier export. Name a new folder.")


def _is_export(folder: Path, names: Sequence[str]) -> bool:
    """A damaged one too, since the cure for it is to export again."""
    if page.holds_page(folder):
        return True
    if not (folder / FILE).is_file():
        return False
    try:
        stored = onnx.load_model_from_string((folder / FILE).read_bytes())
    except Exception:  # protobuf's, which onnx does not export
        stored = onnx.ModelProto()
    is_cut_short = not stored.opset_import  # it is stored after the graph
    return any(each.key == KEY for each in stored.metadata_props) or (is_cut_short and names == [FILE])
