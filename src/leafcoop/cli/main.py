"""The `leafcoop` command. Commands import their work when they run, so that `--help` is quick."""

import sys

import typer

from leafcoop import installation
from leafcoop.cli import (
    browser,
    console,
    encoder,
    farm,
    flags,
    hub,
    model,
    photos,
    printing,
    study,
    train,
    trends,
)
from leafcoop.errors import LeafcoopError

app = typer.Typer(
    help="Farms train one crop-disease diagnoser together, without sharing photos.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(train.demo, train.start, train.train, model.evaluate, model.compare, model.diagnose, model.adapt),
    *(photos.audit, photos.gap, trends.trends, photos.shade, train.privacy, model.export, model.serve),
    browser.app,
):
    app.command(cls=flags.GroupedHelp if command is train.train else None)(command)
app.add_typer(hub.app, name="hub")
app.add_typer(farm.app, name="farm")
app.add_typer(encoder.app, name="encoder")
app.add_typer(study.app, name="study")
flags.use_plain_help(app)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"leafcoop {installation.version()}")
        raise typer.Exit


@app.callback()
def _begin(
    context: typer.Context,
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Print the version."),
) -> None:
    from leafcoop.progress import show_progress

    context.with_resource(show_progress())


def main() -> None:
    console.prepare_streams()
    try:
        app(console.arguments(), prog_name="leafcoop")
    except (LeafcoopError, OSError) as error:  # the system's errors name the file and the cause
        printing.tell(f"Error: {error}")
        sys.exit(2)
