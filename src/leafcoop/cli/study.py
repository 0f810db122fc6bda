"""The commands that run published experiments again."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

import leafcoop
from leafcoop.cli import flags
from leafcoop.config import DEFAULT_ENCODER

if TYPE_CHECKING:
    from leafcoop.studies.agrivolt import AgrivoltStudy
    from leafcoop.studies.ddd import DddStudy
    from leafcoop.studies.rice import RiceStudy
    from leafcoop.studies.transfer import TransferStudy

app = Typer(help="Run a paper's experiments again.", no_args_is_help=True, rich_markup_mode=None)

Preset = Annotated[str, Option(metavar="quick|cpu|paper", help="How much to run.")]
Out = Annotated[Path, Option(metavar="DIR", help="For the results and finished cells.")]
Minutes = Annotated[float | None, Option(metavar="M", help="Begin no cell after this long.")]


@app.command()
def rice(
    data: Annotated[Path, Option(metavar="DIR", help="Holds rice/farm* and rice-labels.toml.")],
    preset: Preset = "cpu",
    out: Out = Path("rice-study"),
    encoder: flags.Encoder = DEFAULT_ENCODER,
    minutes: Minutes = None,
    json: flags.Json = False,
) -> None:
    """Compare the methods on the rice farms. Run it again to continue."""
    study = leafcoop.study_rice(data, preset=preset, out=out, encoder=encoder, minutes=minutes)
    _show(study, out, json)


@app.command()
def ddd(
    data: Annotated[
        Path, Option(metavar="DIR", help="Holds plantvillage, plantdoc and lab-to-field-labels.toml.")
    ],
    preset: Preset = "cpu",
    out: Out = Path("ddd-study"),
    encoder: Annotated[
        str, Option(metavar="NAME", help="The encoder that shares nothing with the classifier.")
    ] = DEFAULT_ENCODER,
    network: Annotated[
        str | None, Option(metavar="NAME", help="The network to fine-tune, if not the preset's.")
    ] = None,
    minutes: Minutes = None,
    json: flags.Json = False,
) -> None:
    """Test whether the gap measure foretells a classifier's mistakes. Run it again to continue."""
    study = leafcoop.study_ddd(
        data, preset=preset, out=out, encoder=encoder, network=network, minutes=minutes
    )
    _show(study, out, json)


@app.command()
def agrivolt(
    data: Annotated[Path, Option(metavar="DIR", help="Holds plantdoc, plantvillage and an aerial set.")],
    preset: Preset = "cpu",
    out: Out = Path("agrivolt-study"),
    minutes: Minutes = None,
    json: flags.Json = False,
) -> None:
    """Compare the methods under rendered shade, leaving a farm out. Run it again to continue."""
    study = leafcoop.study_agrivolt(data, preset=preset, out=out, minutes=minutes)
    _show(study, out, json)


@app.command()
def transfer(
    data: Annotated[Path, Option(metavar="DIR", help="Holds rice, plantvillage, plantdoc and their labels.")],
    preset: Preset = "cpu",
    out: Out = Path("transfer-study"),
    encoder: Annotated[str | None, Option(metavar="NAME", help="Another than --quality chooses.")] = None,
    quality: Annotated[str, Option(metavar="fast|best", help="As for train.")] = "fast",
    only: Annotated[str | None, Option(metavar="rice|plantdoc", help="Run only this half.")] = None,
    minutes: Minutes = None,
    json: flags.Json = False,
) -> None:
    """Measure a model at sites that it has never seen, before and after adapt."""
    study = leafcoop.study_transfer(
        data, preset=preset, out=out, encoder=encoder, quality=quality.lower(), only=only, minutes=minutes
    )
    if not json:
        from leafcoop.cli import printing

        main = study.tables()[0]
        printing.table(main.header, main.rows)
        printing.say("")
    _show(study, out, json)


def _show(study: "AgrivoltStudy | DddStudy | RiceStudy | TransferStudy", out: Path, json: bool) -> None:
    from leafcoop.cli import printing

    printing.problems(study.problems)
    if json:
        printing.as_json(study)
        return
    left = f"cells left: {study.cells_left}. Run it again to continue" if study.cells_left else "done"
    printing.say(f"Preset {study.preset}, {left}.\nTables: {out / 'tables.md'}")
