"""The commands about phones: the hub's page, and a sponsor's codes."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, secho

import leafcoop
from leafcoop.cli import flags, printing
from leafcoop.cli.flags import option
from leafcoop.cli.printing import say, table
from leafcoop.config import DEFAULT_INVITATION_DAYS, DEFAULT_PORT, MIN_COHORT

Home = Annotated[Path, option("DIR", "The --home of `leafcoop farm join`.")]


def page(
    folder: Annotated[Path, Argument(metavar="DIR", help="The hub's folder.")],
    url: Annotated[
        str | None, option("ADDRESS", "What phones will open, as https://leaf.example.org.")
    ] = None,
    listen: Annotated[
        str | None, option("HOST:PORT", f"Where to listen.  [default: 127.0.0.1:{DEFAULT_PORT}, for a proxy]")
    ] = None,
    cert: Annotated[Path | None, option("FILE", "With no proxy: a certificate that phones trust.")] = None,
    key: Annotated[Path | None, option("FILE", "Its private key.")] = None,
    no_cert: Annotated[bool, option("--no-cert", "Go back to plain HTTP, behind a proxy.")] = False,
    advice: Annotated[Path | None, option("FILE", "Your own local names and advice.")] = None,
    words: Annotated[Path | None, option("FILE", "The page's words in your languages.")] = None,
    learning: Annotated[
        bool | None,
        option(
            "--learning/--no-learning", "Whether phones learn by themselves, from the farms' shared sums."
        ),
    ] = None,
    json: flags.Json = False,
) -> None:
    """Have `hub serve` serve the phone page. What is not given stays as it was."""
    made = leafcoop.Hub(folder).page(
        url=url,
        listen=listen,
        cert=cert,
        key=key,
        no_cert=no_cert,
        advice=advice,
        words=words,
        learning=learning,
    )
    if printing.as_json(made, json, made.problems):
        return
    how = "HTTPS" if made.https else "plain HTTP, for a proxy"
    say(f"`hub serve` is to serve the page on {made.listen}, as {how}. Phones open {made.url}")
    if made.model:
        say(f"It has the model of {made.model}.")
        say(f"To translate it, fill in a copy of {made.words}, and give that by --words.")
    else:
        say("It appears once a model is published, by `hub train` or `hub publish`.")
    say("Whoever can open it can copy the model and, unless --no-learning, the farms' shared sums.")
    say("Members add phones by `leafcoop farm sponsor`.")


def sponsor(
    name: Annotated[str, Argument(help="Your name for the phone. It stays on this computer.")],
    home: Home,
    out: Annotated[Path | None, option("FILE", "Save the code as a PNG picture too.")] = None,
    hidden_among: Annotated[
        int, option("N", "Its uploads wait until this many phones have new ones.")
    ] = MIN_COHORT,
    json: flags.Json = False,
) -> None:
    """Make the QR code by which one phone becomes a member."""
    code = leafcoop.sponsor_phone(home, name, out=out, hidden_among=hidden_among)
    if printing.as_json(vars(code), json):
        return
    for note in code.notes:
        say(note)
    if is_shown := out is None and sys.stdout.isatty():
        for line in code.text().splitlines():
            secho(line, fg="bright_white", bg="black")
    scan = f"scan {out or 'the code'}, or " if out or is_shown else ""
    say(f"On the phone of {code.name}, {scan}open this link:\n{code.link}")
    say(f"It works once, for {DEFAULT_INVITATION_DAYS:g} days. Show it to nobody else, and not to the hub.")


def phones(
    home: Home,
    revoke: Annotated[str | None, option("NAME", "Take this phone out of every later run.")] = None,
    json: flags.Json = False,
) -> None:
    """List the phones that this member sponsors, or revoke one."""
    found = leafcoop.list_phones(home) if revoke is None else leafcoop.revoke_phone(home, revoke)
    if printing.as_json(found, json, found.problems):
        return
    if revoke is not None:
        say(
            f"{revoke} is revoked. Earlier models keep any sums that it sent, and the next run may show them."
        )
        say("If too few phones are left to hide each other, theirs are not used until more join.")
    if not found.phones:
        say("This member sponsors no phone. `leafcoop farm sponsor NAME` adds one.")
        return
    rows = [
        [
            each.name,
            each.id,
            each.standing or "",
            f"{each.uploaded.astimezone():%Y-%m-%d}" if each.uploaded else "",
            each.use,
        ]
        for each in found.phones
    ]
    table(["phone", "id", "standing", "last sent", "its photos"], rows)
