"""Results as text. Names and paths come from users, so none of it is read as markup or control codes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import typer
from pydantic_core import to_json
from rich.cells import cell_len

from leafcoop.errors import plain
from leafcoop.progress import untold
from leafcoop.tasks import Lines, task_named

if TYPE_CHECKING:  # these are slow to import, and `diagnose` on an exported model needs none
    from leafcoop import Adaptation, Diagnosis, Problem, Training
    from leafcoop.report.wording import Step


_MOST_OTHERS = 4
_MORE_LABELS = {
    "too few to tell": "Go on labelling: there are too few labels to tell when to stop.",
    "still helping": "More labels are still helping.",
    "unclear": "More labels may still help a little.",
    "levelled off": "You can stop labelling photos like these.",
}


def say(text: str) -> None:
    typer.echo(plain(text))


def tell(text: str) -> None:
    typer.echo(plain(text), err=True)


def log(text: str) -> None:
    tell(f"{datetime.now():%H:%M:%S} {text}")


def as_json(result: object, asked: bool, found: Iterable[Problem] = ()) -> bool:
    """Tell the problems, and print the result if JSON was `asked` for. Returns whether it was."""
    problems(found)
    if asked:
        typer.echo(to_json(result, indent=2))
    return asked


def problems(found: Iterable[Problem]) -> None:
    for problem in untold(found):
        tell(f"Note: {problem.message}")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Never cut or wrapped, so that paths can be copied and lines searched. Empty columns are left out."""
    lines = [[plain(cell).replace("\n", "\\n") for cell in row] for row in (header, *rows)]
    columns = [each for each in zip(*lines, strict=True) if not each[1:] or set(each[1:]) - {"", "-"}]
    widths = [max(map(cell_len, column)) for column in columns]
    for line in zip(*columns, strict=True):
        cells = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        typer.echo("  ".join(cells).rstrip())


def lines(parts: Lines) -> None:
    for part in parts:
        if isinstance(part, str):
            say(part)
        else:
            table(part[0], part[1:])


def training(result: Training) -> None:
    from leafcoop.report.cautions import cautions
    from leafcoop.report.steps import next_steps

    found = result.findings
    counts = "" if found.photos is None else f"{found.photos:,} files, {found.photographs:,} photographs, "
    say(f"Trained on {counts}{found.classes_in_words}.")
    steps("Read this first", cautions(found))
    if found.photos is not None:
        say("")
        lines(task_named(found.task).summary(found))
    if found.photos_handed_over:
        say(f"\nThe farms handed over {found.photos_handed_over:,} photos.")
    if review := found.review:
        for line in filter(None, (review.gains, None if review.verdict else review.comparison)):
            say(f"\n{line}")
    steps("What to do", next_steps(found))
    say("\n".join(["\nPrivacy, in exact terms:", *found.privacy.guarantee, *found.privacy.trust]))
    say(f"\nThis is {found.provenance}. Report: {result.report}")


def steps(heading: str, found: Sequence[Step]) -> None:
    if found:
        say(f"\n{heading}:")
    for step in found:
        text = step.text or " ".join(problem.message for problem in step.problems)
        say(f"- {step.title}. {text}" + (f"\n    {step.command}" if step.command else ""))


def diagnoses(results: Iterable[Diagnosis]) -> None:
    rows = [each for result in results for each in (*result.photos, result)]
    cells = [_cells(each) for each in rows]
    table([*cells[0]], ([row[name] for name in cells[0]] for row in cells))


def _cells(diagnosis: Diagnosis) -> dict[str, str]:
    return {
        "photo": f"all {len(diagnosis.photos)} together" if diagnosis.photos else diagnosis.path,
        "diagnosis": _verdict(diagnosis),
        "could also be": _others(diagnosis),
        "note": "known by description alone" if diagnosis.described_only else "",
        "severity": "" if diagnosis.severity is None else f"{diagnosis.severity:.1%}",
        **{f"area of {name}": f"{share:.1%}" for name, share in (diagnosis.areas or {}).items()},
        "picture": diagnosis.overlay or diagnosis.heat_map or "",
    }


def _others(diagnosis: Diagnosis) -> str:
    """For an unfamiliar photo the shortlist means nothing."""
    from leafcoop.model.diagnosis import UNFAMILIAR

    others = () if diagnosis.reason == UNFAMILIAR else diagnosis.shortlist[1:]
    more = f" and {len(others) - _MOST_OTHERS} more" if len(others) > _MOST_OTHERS else ""
    return "; ".join(others[:_MOST_OTHERS]) + more


def adaptation(result: Adaptation, out: Path) -> None:
    from leafcoop.model.scores import with_intervals

    say(f"Saved a personal model in {out}. It knows {', '.join(result.model.classes)}.")
    say(f"It was given {result.labelled:,} labelled and {result.unlabelled:,} unlabelled photographs.")
    if result.scores:
        figure = with_intervals(result.scores, ["accuracy"])[0]
        say(f"Accuracy on the farm's held-out photographs, with its 95% interval: {figure}")
    else:
        say("Without labels its accuracy here is unknown, and may be low.")
    if result.advice:
        say(str(result.advice))
    gain, error = result.more_labels.gain, result.more_labels.error
    if gain is not None and error is not None:
        change = f"{100 * gain:+z.0f} points, give or take {100 * error:.0f}"
        say(f"Doubling the labels has changed it by {change}.")
    say(_MORE_LABELS[result.more_labels.verdict])
    if result.label_next and result.more_labels.verdict != "levelled off":
        say("\nMove these into folders named for their classes, then adapt again:")
        table(["photo to label"], ([path] for path in result.label_next))


def _verdict(diagnosis: Diagnosis) -> str:
    if diagnosis.unsure:
        hint = f"; the photo is {diagnosis.hint}" if diagnosis.hint else ""
        return f"unsure: {diagnosis.reason} (nearest: {diagnosis.label}){hint}"
    return f"{'healthy' if diagnosis.healthy else diagnosis.label} ({min(diagnosis.confidence, 0.99):.0%})"
