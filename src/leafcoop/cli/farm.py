"""`leafcoop farm`: a farm's commands."""

import sys
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

from pydantic_core import to_json
from rich.prompt import Prompt
from typer import Argument, Typer

import leafcoop
from leafcoop.cli import flags, phones, printing
from leafcoop.cli.console import stop_signal
from leafcoop.cli.flags import option
from leafcoop.cli.printing import say, table
from leafcoop.config import IfGone, OnChange
from leafcoop.errors import LeafcoopError
from leafcoop.network.farm import choices

app = Typer(help="Take part in a hub's runs from this computer.", no_args_is_help=True, rich_markup_mode=None)

_HOME = "The farm's own folder, for its keys, policy, ledger and models."

Home = Annotated[Path, option("DIR", _HOME)]


@app.command()
def join(
    invite: Annotated[Path, Argument(help="The invitation from the hub.")],
    home: Home,
    photos: Annotated[Path | None, Argument(help="A folder of classes or of masks, or a list.")] = None,
    labels: Annotated[Path | None, option("FILE", "Joins your spellings to the hub's.")] = None,
    file_column: flags.FileColumn = None,
    label_column: flags.LabelColumn = None,
    on_change: Annotated[
        OnChange | None, option("accept|noise|wait", "If its joining or leaving would show its sums.")
    ] = None,
    if_gone: Annotated[
        IfGone | None, option("accept|wait", "Whether the others go on, if it vanishes.")
    ] = None,
    sponsor_only: Annotated[
        bool, option("--sponsor-only", "In place of photos: only sponsor phones, as a village office does.")
    ] = False,
    dry_run: Annotated[bool, option("--dry-run", "Show what would be sent, and send nothing.")] = False,
    json: flags.Json = False,
) -> None:
    """Enrol, and take part in the hub's runs. Runs until stopped."""
    if sponsor_only == (photos is not None):
        raise LeafcoopError("Give the farm's folder of photos, or --sponsor-only if it has none.")
    given: dict[str, Any] = {
        "home": home,
        "labels": labels,
        "file_column": file_column,
        "label_column": label_column,
    }
    if not dry_run:
        given |= {"on_change": on_change, "if_gone": if_gone}
        if _can_ask() and not (sponsor_only or on_change or if_gone or (home / "policy.toml").exists()):
            say(choices.WHY)
            given["on_change"] = _choose("If this farm's sums would show:", choices.ON_CHANGE)
            if given["on_change"] != "noise":
                given["if_gone"] = _choose("And if it ever vanishes:", choices.IF_GONE)
        with stop_signal() as stop:
            leafcoop.join_farm(invite, photos, tell=printing.log, stop=stop, **given)
        return
    if photos is None:
        raise LeafcoopError("--dry-run shows what photos would send, and --sponsor-only has none.")
    preview = leafcoop.preview_farm(invite, photos, **given)
    if printing.as_json(preview, json, preview.problems):
        return
    say(f"Nothing was sent. {preview.farm} would learn from {preview.photos:,} files with {preview.hub}.")
    say("It would send its public keys, the shares of its masks and these sums, and no photo or file name.")
    for title, uploads in (
        ("without noise", preview.without_noise + preview.review),
        ("with --epsilon", preview.with_noise),
    ):
        say(f"\nIn a oneshot run {title}:")
        rows = []
        for _, same in groupby(uploads, lambda upload: upload.arrays):
            first, *others = same
            arrays = ", ".join(f"{name} {'×'.join(map(str, shape))}" for name, shape in first.arrays.items())
            name = f"{first.round} to {others[-1].round}" if others else first.round
            rows.append([name, f"{first.size:,}", arrays])
        table(["round", "bytes each", "arrays"], rows)
        if any("sketch" in upload.arrays for upload in uploads):
            say(
                "The sketch is summed over farms and kept in the model. With it, whoever has a photograph's "
                "files can test whether it was used, and under which class. A budget in the policy refuses "
                "such runs."
            )
    say("\nIts policy:")
    written = {"allow_changed_cohort": preview.policy.written_changed_cohort}
    _show(preview.policy.model_dump(mode="json", exclude={"format"}) | written)


def _can_ask() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())


def _choose(question: str, answers: dict[str, str]) -> str:
    say("\n".join([f"\n{question}", *(f"  {name}: {meaning}" for name, meaning in answers.items())]))
    return Prompt.ask("Your choice", choices=list(answers), case_sensitive=False)


def _show(settings: dict[str, object]) -> None:
    for setting, value in settings.items():
        say(f"  {setting}: {'not set' if value is None else to_json(value).decode()}")


@app.command("set")
def set_policy(
    settings: Annotated[list[str], Argument(metavar="NAME=VALUE...", help="With no value, the default.")],
    home: Home,
) -> None:
    """Change the farm's policy. It holds from the next run."""
    if bare := [each for each in settings if "=" not in each]:
        raise LeafcoopError(f"Write {bare[0]} as NAME=VALUE, with no spaces, such as on_change=accept.")
    given = {
        name.strip(): value.strip() or None for name, _, value in (each.partition("=") for each in settings)
    }
    policy = leafcoop.set_policy(home, **given)
    if not (home / "farm.json").exists():
        say(f"No farm has joined with --home {home} yet. This will hold for the one that does.")
    say("The policy now sets:")
    _show(policy.model_dump(mode="json", exclude={"format"}, exclude_unset=True))


app.command()(phones.sponsor)
app.command()(phones.phones)


@app.command()
def propose(name: Annotated[str, Argument(help="The class's name.")], home: Home) -> None:
    """Ask the hub to add a class. The hub learns its name, and which farm asked."""
    leafcoop.propose_class(home, name)
    say(f"The hub has the proposal. Keep the photos in a folder called {name}, for when it is added.")
    say("If no other farm has such photos, a run without noise will show this farm's own sums of that class.")


@app.command()
def leave(
    home: Home,
    accept: Annotated[
        bool | None,
        option(
            "--accept/--wait",
            "Whether the others may go on without noise, which shows the hub this farm's sums.  "
            "[default: accept, unless the policy says wait]",
        ),
    ] = None,
    json: flags.Json = False,
) -> None:
    """Leave the hub for good, and say what remains of the farm."""
    if accept is None and _can_ask():
        say(choices.WHY)
        accept = _choose("To leave, choose one. Ctrl-C stays.", choices.ON_LEAVING) == "accept"
    departure = leafcoop.leave_hub(home, accept=accept)
    if not printing.as_json(departure, json):
        say("\n".join([f"{departure.farm} has left.", *departure.summary()]))
        say(f"Its models still work. They stay in {home}, with its keys and its ledger.")


@app.command()
def status(
    folder: Annotated[Path | None, Argument(metavar="[DIR]", help="The same as --home.")] = None,
    home: Annotated[Path | None, option("DIR", _HOME)] = None,
    json: flags.Json = False,
) -> None:
    """Show the connection, the fingerprints, and what has been sent and spent."""
    if (home := home or folder) is None:
        raise LeafcoopError("Give the farm's folder by --home.")
    found = leafcoop.farm_status(home)
    if printing.as_json(found, json):
        return
    standing = "which has left" if found.has_left else "enrolled at" if found.enrolled else "invited to"
    state = "running" if found.running else "not running"
    say(f"{found.farm}, {standing} {found.hub}: {state}.")
    say(f"Latest: {found.news or 'nothing yet'}")
    unit, budget = found.policy.unit, found.policy.budget
    spent = "without limit" if found.epsilon is None else f"ε = {found.epsilon:.3g}"
    say(f"Sent from this computer: {found.bytes_sent:,} bytes.")
    say(f"Privacy spent for each {unit}: {spent}. Budget: {budget or 'none'}.")
    if found.epsilon is None:
        say("Some sums had no noise, so there is no guarantee that they hide a given photo.")
    if found.model:
        say(f"Shared model: {found.model}" + (f", from {found.provenance}" if found.provenance else ""))
    if found.personal:
        say(f"Personal model: {found.personal}")
    for doubt in found.doubts:
        say(doubt.message)
    say("\nCompare these with each farm directly, not through the hub:")
    notes = {name: f"new since {time:%Y-%m-%d}" for name, time in found.changed_keys.items()}
    peers = [(name, key, notes.get(name, "")) for name, key in found.peers.items()]
    table(["farm", "fingerprint", ""], [(f"{found.farm} (this farm)", found.fingerprint, ""), *peers])
