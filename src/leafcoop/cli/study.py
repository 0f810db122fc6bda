"""The commands that run published experiments again."""

from pathlib import Path
from typing import Annotated, Any

from typer import Typer

import leafcoop
from leafcoop.cli import flags, printing
from leafcoop.cli.flags import option
from leafcoop.cli.printing import say, table
from leafcoop.config import DEFAULT_ENCODER

app = Typer(
    help="Run a paper's experiments again (full package).", no_args_is_help=True, rich_markup_mode=None
)

Preset = Annotated[str, option("quick|cpu|paper", "How much to run.")]
PresetOfNetworks = Annotated[str, option("quick|cpu|reduced|paper", "How much to run.")]
Out = Annotated[Path, option("DIR", "For the results and finished cells.")]
Minutes = Annotated[float | None, option("M", "Begin no cell after this long.")]


@app.command()
def rice(
    data: Annotated[Path, option("DIR", "Holds rice/farm* and rice-labels.toml.")],
    preset: PresetOfNetworks = "cpu",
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
    data: Annotated[Path, option("DIR", "Holds plantvillage, plantdoc and lab-to-field-labels.toml.")],
    preset: PresetOfNetworks = "cpu",
    out: Out = Path("ddd-study"),
    encoder: Annotated[
        str, option("NAME", "The encoder that shares nothing with the classifier.")
    ] = DEFAULT_ENCODER,
    network: Annotated[str | None, option("NAME", "The network to fine-tune, if not the preset's.")] = None,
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
    data: Annotated[Path, option("DIR", "Holds plantdoc, plantvillage and an aerial set.")],
    preset: PresetOfNetworks = "cpu",
    out: Out = Path("agrivolt-study"),
    minutes: Minutes = None,
    json: flags.Json = False,
) -> None:
    """Compare the methods under rendered shade, leaving a farm out. Run it again to continue."""
    study = leafcoop.study_agrivolt(data, preset=preset, out=out, minutes=minutes)
    _show(study, out, json)


@app.command()
def transfer(
    data: Annotated[Path, option("DIR", "Holds rice, plantvillage, plantdoc and their labels.")],
    preset: Preset = "cpu",
    out: Out = Path("transfer-study"),
    encoder: Annotated[str | None, option("NAME", "Another than --quality chooses.")] = None,
    quality: Annotated[str, option("fast|best", "As for train.")] = "fast",
    only: Annotated[str | None, option("rice|plantdoc", "Run only this half.")] = None,
    minutes: Minutes = None,
    json: flags.Json = False,
) -> None:
    """Measure a model at sites that it has never seen, before and after adapt."""
    study = leafcoop.study_transfer(
        data, preset=preset, out=out, encoder=encoder, quality=quality.lower(), only=only, minutes=minutes
    )
    if not json:
        main = study.tables()[0]
        table(main.header, main.rows)
        say("")
    _show(study, out, json)


def _show(study: Any, out: Path, json: bool) -> None:
    if printing.as_json(study, json, study.problems):
        return
    left = f"cells left: {study.cells_left}. Run it again to continue" if study.cells_left else "done"
    say(f"Preset {study.preset}, {left}.\nTables: {out / 'tables.md'}")
