"""`leafcoop app`."""

import webbrowser
from pathlib import Path
from typing import Annotated

from typer import Argument

import leafcoop
from leafcoop.cli import flags, printing
from leafcoop.cli.console import stop_signal
from leafcoop.cli.flags import option


def app(
    folder: Annotated[
        Path, Argument(help="A folder of photos, a farm's home, a hub's folder, or a new one.")
    ],
    port: Annotated[int, option("N", "0 takes a free one.")] = 0,
    browser: Annotated[bool, option("--browser/--no-browser", "Open the address in a browser.")] = True,
    model: Annotated[Path | None, option("DIR", "The model that guesses.  [default: the farm's]")] = None,
    labels: Annotated[
        Path | None, option("FILE", "The classes.  [default: labels.toml in the folder]")
    ] = None,
    encoder: Annotated[str | None, flags.setting("encoder")] = None,
    quality: Annotated[str | None, flags.setting("quality")] = None,
) -> None:
    """Label, review, diagnose and run a hub or a farm in a browser, until stopped."""
    opening = leafcoop.open_app(
        folder, port=port, model=model, labels=labels, encoder=encoder, quality=quality
    )
    with opening as address, stop_signal() as stop:
        print(address, flush=True)
        printing.tell("Open that address, and leave this window open. Ctrl-C stops the app.")
        if browser:
            webbrowser.open(address)
        while not stop.wait(1):
            pass
