"""The commands that train on one computer, and that plan its noise."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import leafcoop
from leafcoop.cli import flags, printing
from leafcoop.cli.flags import option, with_settings
from leafcoop.cli.printing import say
from leafcoop.config import DEFAULT_DELTA, DEFAULT_ENCODER, PAPER_BETA, RUN, SGD


def demo(
    out: Annotated[Path, option("FOLDER", "Where to put it all.")] = Path("leafcoop-demo"),
    encoder: flags.Encoder = DEFAULT_ENCODER,
) -> None:
    """Run the whole job on synthetic leaves."""
    say("These leaves are synthetic: leafcoop draws them. The scores say nothing about real crops.")
    result = leafcoop.run_demo(out, encoder=encoder)
    printing.training(result.training)
    say("\nNew synthetic leaves, and one picture that is no leaf:")
    printing.diagnoses(result.diagnoses)


def start(
    labels: Annotated[Path, option("FILE", "A TOML file that lists the classes, and describes them.")],
    out: flags.Out,
    encoder: Annotated[
        str | None, option("NAME", "Another SigLIP network, or a folder that holds one.")
    ] = None,
    json: flags.Json = False,
) -> None:
    """Make a first model from the classes' descriptions, with no photos."""
    model = leafcoop.start(labels, out=out, encoder=encoder)
    if not printing.as_json({"classes": model.classes, "described_only": model.described_only}, json):
        say(f"Saved a model in {out}. It knows {', '.join(model.classes)}.")
        say(
            "It has seen no photo, so it is often wrong: check its answers. Score it with "
            "`leafcoop evaluate`, and improve it with `adapt` or `train --quality field`."
        )


@with_settings
def train(
    farms: Annotated[list[Path], Argument(help="For each farm, a folder of classes or of masks, or a list.")],
    out: flags.Out,
    labels: flags.Labels = None,
    file_column: flags.FileColumn = None,
    label_column: flags.LabelColumn = None,
    search: Annotated[int, option("TRIALS", "First search for the rate and ADSNN-BO's settings.", SGD)] = 0,
    blind: Annotated[
        bool, option("--blind", "Look for no copies across farms, as over a network.", RUN)
    ] = False,
    json: flags.Json = False,
    **settings: Any,
) -> None:
    """Train one diagnoser on the farms' photos, and write its report."""
    result = leafcoop.train(
        farms,
        out=out,
        labels=labels,
        search=search,
        blind=blind,
        file_column=file_column,
        label_column=label_column,
        **settings,
    )
    if not printing.as_json(result.findings, json, result.problems):
        printing.training(result)


def privacy(
    noise_max: Annotated[float | None, option("S", "The noise multiplier at the start.")] = None,
    noise_min: Annotated[float | None, option("S", "And at the end, if it decays.")] = None,
    beta: Annotated[float, option("B", "The power of the decay.")] = PAPER_BETA,
    rounds: Annotated[int, option("R", "How many releases.")] = 1,
    delta: Annotated[float, option("D", "The δ that goes with ε.")] = DEFAULT_DELTA,
    epsilon: Annotated[float | None, option("E", "Find the noise that gives this ε.")] = None,
    schedule: Annotated[str | None, flags.setting("schedule")] = None,
    farms: Annotated[int, option("N", "How many honest farms add noise to the sum.")] = 1,
    unit: Annotated[str | None, flags.setting("unit")] = None,
    classes: Annotated[int | None, option("N", "Warn if noise would swamp so many.")] = None,
    photographs: Annotated[int | None, option("N", "At all farms, for that warning.")] = None,
    json: flags.Json = False,
) -> None:
    """Give ε for a schedule of noise, or the noise for an ε."""
    found = leafcoop.privacy_budget(
        epsilon=epsilon,
        noise_max=noise_max,
        noise_min=noise_min,
        beta=beta,
        rounds=rounds,
        delta=delta,
        farms=farms,
        schedule=schedule,
        unit=unit,
        classes=classes,
        photographs=photographs,
    )
    if printing.as_json(found, json, found.problems):
        return
    say(f"Each farm's noise multiplier: {found.noise_max:.4g} to {found.noise_min:.4g}. Rounds: {rounds}.")
    say(f"ε = {found.epsilon:.4g} at δ = {delta:g}, from one farm's own noise.")
    if farms > 1:
        say(f"ε = {found.epsilon_in_sum:.4g} in a masked sum of {farms} honest farms.")
