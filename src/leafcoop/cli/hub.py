"""`leafcoop hub`: the coordinator's commands."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Typer

import leafcoop
from leafcoop.cli import flags, phones, printing
from leafcoop.cli import trends as scouting
from leafcoop.cli.console import stop_signal
from leafcoop.cli.flags import option, with_settings
from leafcoop.cli.photos import Alpha, Out, show
from leafcoop.cli.printing import say, table
from leafcoop.config import DEFAULT_DEADLINE, DEFAULT_ENCODER, DEFAULT_INVITATION_DAYS, DEFAULT_WEEKS

app = Typer(help="Run the hub that farms connect to.", no_args_is_help=True, rich_markup_mode=None)

Folder = Annotated[Path, Argument(metavar="DIR", help="The hub's folder.")]
Name = Annotated[str, Argument(help="The farm's name.")]
Only = Annotated[list[str] | None, option("NAME", "Just this farm; repeat it for each.")]
Epsilon = Annotated[float | None, flags.setting("epsilon")]
Delta = Annotated[float | None, flags.setting("delta")]
Colluders = Annotated[int | None, flags.setting("colluders")]
NoPhones = Annotated[bool, option("--no-phones", "Leave the phones' uploads out.")]
Deadline = Annotated[float, option("SECONDS", "How long to wait for a farm.")]


@app.command()
def init(
    folder: Folder,
    address: Annotated[str, option("HOST:PORT", "Where farms will dial.")],
    labels: Annotated[Path, option("FILE", "A TOML file that lists every class.")],
    listen: Annotated[str | None, option("HOST:PORT", "Where to listen, if not on that port.")] = None,
    cert: Annotated[Path | None, option("FILE", "A certificate of your own, with its chain.")] = None,
    key: Annotated[Path | None, option("FILE", "Its private key.")] = None,
    ca: Annotated[Path | None, option("FILE", "Its authority, unless a public one.")] = None,
) -> None:
    """Make a hub's folder and its certificate."""
    leafcoop.Hub.init(folder, address=address, labels=labels, listen=listen, cert=cert, key=key, ca=ca)
    say(f"Made a hub for {address} in {folder}. Next: `leafcoop hub invite`, then `leafcoop hub serve`.")
    say("For the best model, train with --quality field. It reads the labels file's [descriptions].")


@app.command()
def invite(
    folder: Folder,
    name: Name,
    out: Annotated[Path, option("INVITE", "The file to write.")],
    days: Annotated[float, option("N", "How long it can be used.")] = DEFAULT_INVITATION_DAYS,
    again: Annotated[bool, option("--again", "The same farm, on another computer.")] = False,
) -> None:
    """Write an invitation for one farm."""
    before = (hub := leafcoop.Hub(folder)).status().farms
    expires = hub.invite(name, out=out, days=days, again=again)
    if name in before and before[name].standing == "invited":
        say("Its earlier invitation no longer works.")
    say(f"Send {out} to {name} privately. It works once, until {expires.astimezone():%Y-%m-%d %H:%M}.")
    if again:
        say("Its old computer is shut out from now. The other farms will be told that its key has changed.")


@app.command()
def revoke(folder: Folder, name: Name, json: flags.Json = False) -> None:
    """Shut a farm out, or cancel its invitation, and say what remains of it."""
    departure = leafcoop.Hub(folder).revoke(name)
    if not printing.as_json(departure, json):
        say("\n".join([f"{name} is revoked.", *departure.summary()]))


@app.command()
def add_class(
    folder: Folder,
    name: Annotated[str, Argument(help="The class's name.")],
    spelling: Annotated[list[str] | None, option("NAME", "Another name for it; repeat it for each.")] = None,
    description: Annotated[str | None, option("TEXT", 'In English, as "rice leaf with blast".')] = None,
    crop: Annotated[str | None, option("NAME", "Its crop, if the hub's list has crops.")] = None,
    mask: Annotated[str | None, option("VALUE", "Its colour or index, if the hub trains on masks.")] = None,
) -> None:
    """Add a class to the hub's list, and tell the farms."""
    hub = leafcoop.Hub(folder)
    printing.problems(
        hub.add_class(name, spellings=spelling or (), description=description, crop=crop, mask=mask)
    )
    say(f"{name} is on the list. `hub serve` tells the farms, and the next run learns it.")


@app.command()
def drop_class(folder: Folder, name: Annotated[str, Argument(help="The class's name.")]) -> None:
    """Take a class off the hub's list, or decline a proposed one."""
    leafcoop.Hub(folder).drop_class(name)
    say(f"{name} is dropped. The next run does not learn it.")


@app.command()
def publish(
    folder: Folder,
    model: Annotated[Path, Argument(help="A model's folder, or a run that `hub status` lists.")],
    deadline: Deadline = DEFAULT_DEADLINE,
    json: flags.Json = False,
) -> None:
    """Give the farms a model. An earlier one makes it a rollback."""
    result = leafcoop.Hub(folder).publish(model, deadline=deadline, tell=printing.log)
    if printing.as_json(result, json, result.problems):
        return
    say(f"Published {result.model.run}. Farms that have it: {', '.join(result.delivered) or 'none'}.")
    if result.waiting:
        say(f"`hub serve` will give it to {', '.join(result.waiting)}.")


app.command()(phones.page)


@app.command()
def serve(folder: Folder) -> None:
    """Let farms connect. Runs until stopped."""
    with stop_signal() as stop:
        leafcoop.Hub(folder).serve(tell=printing.log, stop=stop)


@app.command(cls=flags.GroupedHelp)
@with_settings
def train(
    folder: Folder,
    out: flags.Out,
    farms: Annotated[int | None, option("N", "Wait for this many.  [default: all enrolled]")] = None,
    only: Only = None,
    deadline: Deadline = DEFAULT_DEADLINE,
    restart: Annotated[bool, option("--restart", "Give up an unfinished run.")] = False,
    hold: Annotated[
        bool, option("--hold", "Make a candidate, and compare it with the farms' model.")
    ] = False,
    no_phones: NoPhones = False,
    json: flags.Json = False,
    **settings: Any,
) -> None:
    """Train with the farms, or resume an unfinished run."""
    settings |= {"farms": farms, "only": only or (), "deadline": deadline, "restart": restart, "hold": hold}
    result = leafcoop.Hub(folder).train(out=out, phones=not no_phones, tell=printing.log, **settings)
    if not printing.as_json(result.findings, json, result.problems):
        printing.training(result)


@app.command()
def gap(
    folder: Folder,
    test: Annotated[str, option("FARM", "The test site. Its policy must allow it.")],
    out: Out = None,
    only: Only = None,
    alpha: Alpha = None,
    encoder: flags.Encoder = DEFAULT_ENCODER,
    epsilon: Epsilon = None,
    delta: Delta = None,
    colluders: Colluders = None,
    deadline: Deadline = DEFAULT_DEADLINE,
    json: flags.Json = False,
) -> None:
    """Measure the gap from the other farms to one of them, from sums."""
    found = leafcoop.Hub(folder).gap(
        test,
        out=out,
        only=only or (),
        alpha=alpha,
        encoder=encoder,
        epsilon=epsilon,
        delta=delta,
        colluders=colluders or 0,
        deadline=deadline,
        tell=printing.log,
    )
    show(found, out, json)


@app.command()
def trends(
    folder: Folder,
    out: scouting.Out = None,
    weeks: Annotated[int, option("N", "How many weeks to count.")] = DEFAULT_WEEKS,
    until: Annotated[str | None, option("WEEK", "The last, as 2026-W31.  [default: this week]")] = None,
    only: Only = None,
    labelled: scouting.Labelled = None,
    labels: flags.Labels = None,
    no_phones: NoPhones = False,
    epsilon: Epsilon = None,
    delta: Delta = None,
    colluders: Colluders = None,
    deadline: Deadline = DEFAULT_DEADLINE,
    json: flags.Json = False,
) -> None:
    """Say which diseases are rising, by area and week, from the farms' sums."""
    found = leafcoop.Hub(folder).trends(
        out=out,
        weeks=weeks,
        until=until,
        only=only or (),
        labelled=labelled,
        labels=labels,
        phones=not no_phones,
        epsilon=epsilon,
        delta=delta,
        colluders=colluders or 0,
        deadline=deadline,
        tell=printing.log,
    )
    scouting.show(found, out, json)


@app.command()
def status(folder: Folder, json: flags.Json = False) -> None:
    """Show who is connected, the stage, the models and any proposed classes."""
    found = leafcoop.Hub(folder).status()
    if printing.as_json(found, json):
        return
    say(f"Hub {found.address}: {'serving' if found.serving else 'not serving'}.")
    if found.run:
        say(f"Run {found.run}{'' if found.training else ' (not running)'}: {found.stage}")
    table(
        ["farm", "standing", "bytes in", "bytes out", "has the published model", "fingerprint", ""],
        [
            [
                name,
                "connected" if farm.connected else farm.standing,
                f"{farm.bytes_from:,}",
                f"{farm.bytes_to:,}",
                "yes" if farm.has_model else "",
                farm.fingerprint or "",
                farm.left_out or "",
            ]
            for name, farm in found.farms.items()
        ],
    )
    if found.page:
        sponsors = ", ".join(f"{name} {farm.phones}" for name, farm in found.farms.items() if farm.phones)
        say(f"\nThe phone page is {found.page}. Phones that have joined: {sponsors or 'none'}.")
    if found.models:
        say("")
        table(["model of run", "saved as", "trained", "standing", "farms"], map(_model_row, found.models))
    for name, farms in found.proposals.items():
        say(f"\nProposed by {', '.join(farms)}: the class {name}. `leafcoop hub add-class` adds it.")


def _model_row(model: "leafcoop.KeptModel") -> list[str]:
    standing = "published" if model.published else "earlier" if model.was_published else "candidate"
    return [
        model.run,
        model.saved_as or "",
        f"{model.date:%Y-%m-%d}" if model.date else "",
        standing,
        ", ".join(model.members or ()),
    ]
