"""Arguments and flags that several commands share, and the signal that stops a command."""

import functools
import inspect
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from leafcoop.cli import flags

Model = Annotated[Path, Argument(help="A model's folder.")]
Out = Annotated[Path, Option(metavar="MODEL", help="The folder to save the model in.")]
Labels = Annotated[Path | None, Option(metavar="FILE", help="A TOML file that joins spellings of classes.")]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]
Encoder = Annotated[
    str, Option(metavar="NAME", help="A Hugging Face or timm model, a folder, or untrained:NAME.")
]
EncoderFolder = Annotated[
    Path | None, Option(metavar="FOLDER", help="Take the model's encoder from this folder.")
]
Farm = Annotated[str | None, Option(metavar="NAME", help="Whose diagnoser to use, in an `alone` model.")]
Unit = Annotated[str | None, Option(metavar="photo|farm", help="What ε protects.  [default: photo]")]
Schedule = Annotated[
    str | None, Option(metavar="constant|decaying", help="The noise over the rounds.  [default: constant]")
]


Command = Callable[..., None]
_METHODS = (
    "oneshot, fedavg, qfedavg, fedprox, fedbn, moon, lf-fedavg, pt-fedavg, privagrivolt; on one computer, "
    "pooled, alone."
)


def _value(kind: Any, metavar: str, text: str) -> tuple[Any, None]:
    return Annotated[kind | None, Option(metavar=metavar, help=text)], None


def _switch(name: str, text: str) -> tuple[Any, bool]:
    return Annotated[bool, Option(name, help=text)], False


_RUN: dict[str, tuple[Any, object]] = {
    "method": (Annotated[str, Option(metavar="NAME", help=_METHODS)], "oneshot"),
    "encoder": _value(str, "NAME", "A Hugging Face or timm model, a folder, or untrained:NAME."),
    "quality": (Annotated[str, Option(metavar="fast|best", help="best takes longer on each photo.")], "fast"),
    "shade": _switch("--shade", "Make a model that removes the shade of solar panels from photos."),
    "size": _value(int, "PIXELS", "The encoder's input size, if not its own."),
    "seed": (Annotated[int, Option(metavar="N", help="Decides folds and training, and never the noise.")], 0),
    "rounds": _value(int, "N", "Updates [default: 30], or gradient steps of oneshot with --epsilon."),
    "hand_over_photos": _switch("--hand-over-photos", "Allow lf-fedavg or pt-fedavg, which send photos."),
    "epsilon": _value(float, "E", "Train with differential privacy at this ε."),
    "delta": _value(float, "D", "Its δ.  [default: 1e-05]"),
    "unit": (flags.Unit, None),
    "schedule": (flags.Schedule, None),
    "clip": _value(float, "NORM", "Clip farms' updates here.  [default: adapt privately]"),
    "masking": (
        Annotated[
            bool | None, Option("--masking/--no-masking", help="Secure aggregation.  [default: from 3 farms]")
        ],
        None,
    ),
    "quorum": _value(int, "N", "The fewest farms that a sum may have."),
    "colluders": (
        Annotated[int, Option(metavar="N", help="How many farms may be in league with the hub.")],
        0,
    ),
}
_RECIPE: dict[str, tuple[Any, object]] = {
    "train": _value(str, "head|blocks|all", "What a round-based method trains.  [default: head]"),
    "blocks": _value(int, "N", "How many of the last blocks.  [default: 2]"),
    "hidden": _value(int, "N", "Units in the head's hidden layer."),
    "start": _value(str, "oneshot|scratch", "Where training starts.  [default: oneshot]"),
    "lr": _value(float, "RATE", "SGD's learning rate."),
    "batch": _value(int, "N", "Photos in a step.  [default: 32]"),
    "local_epochs": _value(int, "N", "A farm's epochs in a round.  [default: 1]"),
    "local_steps": _value(int, "N", "Or its steps."),
    "momentum": _value(float, "M", "SGD's momentum.  [default: 0]"),
    "cosine": _switch("--cosine", "Decay the rate over the rounds."),
    "augment": _switch("--augment", "Turn, mirror, crop and relight photos."),
    "erase": _switch("--erase", "Grey out a rectangle in half of the photos."),
    "balanced": _switch("--balanced", "Draw a farm's classes equally often."),
    "sample": _value(float, "SHARE", "The share of farms in each round.  [default: 1]"),
    "q": _value(float, "Q", "qfedavg's fairness.  [default: 2]"),
    "mu": _value(float, "MU", "fedprox's pull.  [default: 0.01]"),
    "moon_weight": _value(float, "W", "moon's contrast.  [default: 1]"),
    "share": _value(float, "SHARE", "What pt-fedavg hands over.  [default: 0.1]"),
    "large_farms": _value(
        list[str], "NAME", "Who hands over in lf-fedavg; repeat it.  [default: the larger half]"
    ),
    "pool_rounds": _value(int, "N", "Epochs on what was handed over.  [default: half the rounds]"),
    "render": _value(str, "ground|aerial|varied", "Draw the shade of panels on the training photos."),
    "normaliser": (
        Annotated[bool | None, Option("--normaliser/--no-normaliser", help="privagrivolt's.  [default: on]")],
        None,
    ),
    "consistency": _value(float, "W", "privagrivolt's pull between shade and light.  [default: 0.5]"),
    "shade_masks": _value(str, "hybrid|true|perturbed", "The masks that it is given.  [default: hybrid]"),
    "contrast": _value(float, "W", "Its pull towards the shared prototypes.  [default: 0.2]"),
    "temperature": _value(float, "T", "Of that contrast.  [default: 0.2]"),
    "prototype_rate": _value(float, "SHARE", "How far prototypes move in a round.  [default: 0.3]"),
    "compress": _value(str, "8bit|topk", "Smaller uploads, without masks."),
    "keep": _value(float, "SHARE", "What topk sends.  [default: 0.05]"),
}


def with_run_flags(command: Command) -> Command:
    """Give a command these flags. Its `**run` gets them as the Python API's arguments."""

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        typed = {name: given.pop(name) for name in _RECIPE}
        recipe = {
            name: value.lower() if isinstance(value, str) else value
            for name, value in typed.items()
            if value is not _RECIPE[name][1] and value != []
        }
        command(**given, recipe=recipe)

    *own, _ = inspect.signature(command).parameters.values()
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        for name, (annotation, default) in (_RUN | _RECIPE).items()
    ]
    wrapper.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *shared)}
    return wrapper


@contextmanager
def stop_signal() -> Iterator[threading.Event]:
    """An event that Ctrl-C or a service manager's stop sets."""
    stop = threading.Event()

    def handler(*details: object) -> None:
        threading.Thread(target=stop.set).start()  # this thread may be holding the event's lock

    before = {each: signal.signal(each, handler) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for each, earlier in before.items():
            signal.signal(each, earlier)
