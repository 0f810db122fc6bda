"""The commands that use a trained model."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import leafcoop
from leafcoop.cli import flags, printing
from leafcoop.cli.console import stop_signal
from leafcoop.cli.flags import option
from leafcoop.cli.printing import say
from leafcoop.config import DEFAULT_MEGABYTES, DEFAULT_MEGAPIXELS, DEFAULT_PORT, DEFAULT_SUGGESTIONS
from leafcoop.errors import LeafcoopError
from leafcoop.tasks import diagnoser_class


def diagnose(
    model: Annotated[Path, Argument(help="A model's folder, or an exported model.onnx.")],
    photos: Annotated[list[Path], Argument(help="Photos, or folders of them.")],
    crop: Annotated[str | None, option("NAME", "Answer with that crop's classes only.")] = None,
    together: Annotated[
        bool, option("--together", "The photos show one plant: give one answer for them all.")
    ] = False,
    heat_maps: Annotated[
        bool, option("--heat-maps", "Draw where each photo speaks for its diagnosis.")
    ] = False,
    out: Annotated[
        Path | None,
        option(
            "FOLDER",
            "Write a CSV table there, and any pictures.  "
            "[default: leafcoop-masks for masks, leafcoop-heat-maps for heat maps]",
        ),
    ] = None,
    tiles: Annotated[
        bool | None, option("--tiles/--whole", "Segment in tiles, or at once.  [default: by the picture]")
    ] = None,
    farm: flags.Farm = None,
    encoder: flags.EncoderFolder = None,
    json: flags.Json = False,
) -> None:
    """Say what each photo shows, or that the model is unsure."""
    asked: dict[str, Any] = {"together": together, "heat_maps": heat_maps, "tiles": tiles, "crop": crop}
    if exported := _exported(model):
        if farm or encoder:
            flag = "--farm" if farm else "--encoder"
            raise LeafcoopError(f"{flag} has no use with {exported}. Give it to `leafcoop export` instead.")
        opened = leafcoop.load_exported(exported)
        result = opened.diagnose(photos, out=out or opened.diagnoser.default_out(heat_maps), **asked)
    else:
        saved = leafcoop.load(model, encoder=encoder)
        out = out or diagnoser_class(saved.card.task).default_out(heat_maps)
        result = saved.diagnose(photos, out=out, farm=farm, **asked)
    if not printing.as_json(list(result), json, result.problems):
        printing.diagnoses(result)
    if result.table:
        printing.tell(f"Wrote {result.table}")


def _exported(model: Path) -> Path | None:
    """The ONNX file that `model` is, or that it holds in place of a saved model."""
    if not model.is_dir():
        return model if model.suffix.lower() == ".onnx" else None
    inside = model / "model.onnx"
    return inside if inside.is_file() and not (model / "model.json").exists() else None


def adapt(
    model: flags.Model,
    out: flags.Out,
    folder: Annotated[
        Path | None, Argument(help="The farm's photos: loose, in folders of classes, or both.")
    ] = None,
    unlabelled: Annotated[
        list[Path] | None, option("FOLDER", "More photos, whose folders are not classes.")
    ] = None,
    suggest: Annotated[int, option("N", "How many photos to name for labelling next.")] = DEFAULT_SUGGESTIONS,
    labels: flags.Labels = None,
    file_column: flags.FileColumn = None,
    label_column: flags.LabelColumn = None,
    encoder: flags.EncoderFolder = None,
    json: flags.Json = False,
) -> None:
    """Make a farm's personal model from its photos, with or without labels. Nothing is sent."""
    shared = leafcoop.load(model, encoder=encoder)
    if os.path.realpath(out) == os.path.realpath(model) and shared.card.personal_to is None:
        raise LeafcoopError(f"--out {out} would replace the shared model. Name a new folder.")
    result = shared.adapt(
        folder,
        out=out,
        labels=labels,
        unlabelled=unlabelled,
        suggest=suggest,
        file_column=file_column,
        label_column=label_column,
    )
    shown = {name: value for name, value in vars(result).items() if name != "model"}
    if not printing.as_json({"classes": result.model.classes, **shown}, json, result.problems):
        printing.adaptation(result, out)


def compare(
    models: Annotated[list[Path], Argument(help="Models' folders. The others are judged against the first.")],
    on: Annotated[
        list[Path], option("FOLDER", "Labelled photos that none was trained on; repeat it for each.")
    ],
    labels: flags.Labels = None,
    file_column: flags.FileColumn = None,
    label_column: flags.LabelColumn = None,
    json: flags.Json = False,
) -> None:
    """Score several models on the same photos."""
    result = leafcoop.compare(
        models, on=on, labels=labels, file_column=file_column, label_column=label_column
    )
    if not printing.as_json(result, json, result.problems):
        printing.lines(result.summary())


_Words = Annotated[Path | None, option("FILE", "The page's words in your languages: words.csv, filled in.")]
_Fp32 = Annotated[bool, option("--fp32", "Keep the model in float32, at about four times the download.")]
_NoLearning = Annotated[
    bool, option("--no-learning", "Leave out the shared sums, by which a phone learns from corrections.")
]


def export(
    model: flags.Model,
    out: Annotated[Path, option("FOLDER", "Where to put model.onnx and the phone page.")],
    advice: Annotated[
        Path | None, option("FILE", "Your own local names and advice, for the page to show.")
    ] = None,
    words: _Words = None,
    int8: Annotated[
        list[Path] | None,
        option("PHOTOS", "Use int8, a quarter of the size, only if it still answers alike on these."),
    ] = None,
    fp32: _Fp32 = False,
    no_learning: _NoLearning = False,
    farm: flags.Farm = None,
    encoder: flags.EncoderFolder = None,
    json: flags.Json = False,
) -> None:
    """Write a model as one ONNX file, with a page that runs it on a phone."""
    result = leafcoop.load(model, encoder=encoder).export(
        out, advice=advice, int8=int8 or None, farm=farm, words=words, fp32=fp32, learning=not no_learning
    )
    if printing.as_json(result, json, result.problems):
        return
    if result.check and result.check.passed:
        say(f"int8 passed its check. {result.check.summary}")
    say(f"Model: {result.model} ({result.precision}, {result.bytes / 1e6:.1f} MB)\nPage: {result.page}")
    if result.learning:
        say(f"{result.privacy[-1]} --no-learning leaves them out.")


def serve(
    model: Annotated[Path, Argument(help="A model's folder, an export's folder, or a model.onnx.")],
    host: Annotated[str, option("ADDRESS", "Where to listen. 0.0.0.0 lets other devices in.")] = "127.0.0.1",
    port: Annotated[int, option("N", "0 takes a free one.")] = DEFAULT_PORT,
    advice: Annotated[Path | None, option("FILE", "A CSV of your own local names and advice.")] = None,
    words: _Words = None,
    cert: Annotated[Path | None, option("FILE", "Serve HTTPS with this certificate and its chain.")] = None,
    key: Annotated[Path | None, option("FILE", "The certificate's private key.")] = None,
    name: Annotated[
        list[str] | None, option("HOST", "A name by which a proxy on this computer calls it.")
    ] = None,
    max_megabytes: Annotated[float, option("MB", "The largest request.")] = DEFAULT_MEGABYTES,
    max_megapixels: Annotated[float, option("MP", "The largest photo.")] = DEFAULT_MEGAPIXELS,
    farm: flags.Farm = None,
    fp32: _Fp32 = False,
    no_learning: _NoLearning = False,
) -> None:
    """Serve the phone page and a JSON endpoint, until stopped."""
    printing.tell("Getting the model ready.")
    serving = leafcoop.serve(
        model,
        host=host,
        port=port,
        advice=advice,
        cert=cert,
        key=key,
        names=name or (),
        max_megabytes=max_megabytes,
        max_megapixels=max_megapixels,
        farm=farm,
        words=words,
        fp32=fp32,
        learning=not no_learning,
    )
    with serving as running, stop_signal() as stop:
        printing.problems(running.problems)
        say(f"Serving on {running.url}\nThe endpoint is described at {running.url}openapi.json")
        while not stop.wait(1):
            pass


def evaluate(
    model: flags.Model,
    folders: Annotated[list[Path], Argument(help="Labelled photos, laid out as for train.")],
    known_crop: Annotated[
        bool, option("--known-crop", "Diagnose each photo among its crop's classes.")
    ] = False,
    labels: flags.Labels = None,
    file_column: flags.FileColumn = None,
    label_column: flags.LabelColumn = None,
    farm: flags.Farm = None,
    encoder: flags.EncoderFolder = None,
    json: flags.Json = False,
) -> None:
    """Score a model on labelled photos that it was not trained on."""
    result = leafcoop.load(model, encoder=encoder).evaluate(
        folders,
        labels=labels,
        farm=farm,
        file_column=file_column,
        label_column=label_column,
        known_crop=known_crop,
    )
    if not printing.as_json(result, json, result.problems):
        printing.lines(result.summary())
