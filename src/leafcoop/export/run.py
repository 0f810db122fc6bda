"""Writing a model as `model.onnx`, with the phone page beside it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from leafcoop.atomic import check_writable, write_atomically
from leafcoop.data.lists import is_hidden
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.export import page, quantisation
from leafcoop.export.contract import FILE
from leafcoop.export.graph import contract_of, graph_of, serialised
from leafcoop.export.page.advice import read_advice
from leafcoop.export.runtime import ExportedModel, load_exported
from leafcoop.model.card import SavedModel
from leafcoop.model.diagnose import photos_in


class Export(BaseModel, frozen=True):
    model: Path
    page: Path
    precision: Literal["fp32", "int8"]
    bytes: int
    """Of the model's file."""
    check: quantisation.Check | None
    problems: tuple[Problem, ...]


def export(
    model: SavedModel, out: Path, advice: Path | None, int8: Sequence[Path] | None, farm: str | None
) -> Export:
    contract, problems = contract_of(model, farm), list[Problem]()
    _check_destination(out, advice)
    if advice is not None:
        read_advice(advice, contract.classes)  # a mistake in it is told before the long work
    photos = None if int8 is None else photos_in(int8)
    if photos is not None and len(photos) < quantisation.LEAST_PHOTOS:
        raise LeafcoopError(
            f"--int8 needs {quantisation.LEAST_PHOTOS} photos or more, and was given {len(photos)}."
        )
    graph = graph_of(model, farm, contract)
    data, check = serialised(graph, contract), None
    if photos is not None:
        small_contract = contract.model_copy(update={"precision": "int8"})
        small = serialised(quantisation.quantised(graph), small_contract)
        check = quantisation.check(ExportedModel(data), ExportedModel(small), photos, problems)
        if check.passed:
            data, contract = small, small_contract
        else:
            message = f"int8 failed its check, so the model is in fp32. {check.summary}"
            problems.append(Problem("int8_refused", message))
    write_atomically(out / FILE, data)
    page.write_page(out, advice)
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
    )


def _check_destination(folder: Path, advice: Path | None) -> None:
    """The whole folder is to be published, and some of its names are replaced."""
    check_writable(folder)
    held = [path for path in folder.iterdir() if not is_hidden(path.name)] if folder.exists() else []
    if any(advice is None or path.resolve() != advice.resolve() for path in held):
        try:
            load_exported(folder / FILE)
        except LeafcoopError:
            raise LeafcoopError(
                f"--out {folder} holds files and is not an earlier export. Name a new folder."
            ) from None
