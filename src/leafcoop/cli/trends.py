"""`leafcoop trends`, and what it shares with `hub trends`."""

from itertools import groupby
from pathlib import Path
from typing import Annotated

from typer import Argument

import leafcoop
from leafcoop.cli import flags, printing
from leafcoop.cli.flags import option
from leafcoop.cli.printing import say, table

Out = Annotated[Path | None, option("DIR", "Write trends.html, trends.csv and trends.json here.")]
Labelled = Annotated[
    list[Path] | None, option("FOLDER", "Other photos, with labels, to measure the model's mistakes on.")
]

_LATEST_WEEKS = 4


def trends(
    model: flags.Model,
    folders: Annotated[list[Path], Argument(metavar="FOLDER...", help="Each place's scouting photos.")],
    out: Out = None,
    labelled: Labelled = None,
    labels: flags.Labels = None,
    file_column: flags.FileColumn = None,
    label_column: flags.LabelColumn = None,
    farm: flags.Farm = None,
    encoder: flags.EncoderFolder = None,
    json: flags.Json = False,
) -> None:
    """Say which diseases are rising, by place and week."""
    found = leafcoop.trends(
        model,
        folders,
        out=out,
        labelled=labelled,
        labels=labels,
        farm=farm,
        encoder=encoder,
        file_column=file_column,
        label_column=label_column,
    )
    show(found, out, json)


def show(found: "leafcoop.Trends", out: Path | None, json: bool) -> None:
    if printing.as_json(found, json, found.problems):
        return
    say("\n".join(f"Rise: {rise.message}" for rise in found.rises) or "No rise can be told from chance.")
    for place, its_rows in groupby(found.rows, lambda row: row.place):
        weeks = [list(rows) for _, rows in groupby(its_rows, lambda row: row.week)][-_LATEST_WEEKS:]
        say("")
        table(
            [place, *(rows[0].week for rows in weeks)],
            [
                ["photos (unsure)", *(f"{rows[0].photos:,} ({rows[0].unsure:,})" for rows in weeks)],
                *(
                    [
                        rows[0].label,
                        *(f"{row.share:.0%} ({100 * row.low:.0f}-{100 * row.high:.0f})" for row in rows),
                    ]
                    for rows in zip(*weeks, strict=True)
                    if any(row.answers for row in rows)
                ),
            ],
        )
    say("\n".join(["", f"In brackets is each share's {found.level:.0%} interval.", *found.rests_on]))
    if found.privacy:
        say("\n".join(["", *found.privacy.guarantee, *found.privacy.trust]))
    say(f"\nPage: {out / 'trends.html'}" if out else "\nFor charts and a table of every week, add --out DIR.")
