"""Text and TOML files that people type: the labels file, the site file and a farm's policy."""

import re
import tomllib
from pathlib import Path

from leafcoop.errors import LeafcoopError, printable

_HOW_TO_SAVE = "In Notepad, choose Save As with the encoding UTF-8."

# A string is matched whole, so that only the spaces between strings are replaced.
_STRING_OR_ODD_SPACE = re.compile(r""""(?:[^"\\\n]|\\.)*+"?|'[^'\n]*'?|([^\S\r\n\t ]|[\u200b\ufeff])""")
# What a line that TOML refuses may hold, and the cure. The first that fits is given.
_MISTAKES = (
    (r"[“”„‘’«»]", "Type straight quotes, \" or ', in place of the curly ones"),
    (r"=\s*(?i:true|false|yes|no|on|off)\s*(#|$)", "Write true or false, in small letters"),
    (r"=\s*[-+]?\d+,\d+\s*(#|$)", "Write a point in numbers, as in 8.5, and no comma"),
    (r"=\s*[-+]?(\.\d|0\d|\d+\.(\s|$))", "Write a number as 8, 0.5 or 8.5"),
    (r"=\s*#[0-9a-fA-F]{3}", 'Colours need quotes: "#ff0000"'),
    (r"=\s*(#|$)", "Give a value after the =, or remove the line"),
    (r'"[^"]*\\', "Put a Windows path in single quotes: 'C:\\models'"),
    (r"^(;|//)", "Start a comment with #"),
    (r"^[^=\[\"']*:", "Put = between the name and its value"),
    (r"^(?![-\w.]+\s*=)[^=\"'\[]+=", "Put quotes around the name before the ="),
    (r"=\s*[\"'][^\"']*[\"']\s*[,;]\s*[\"']", 'Put several values in square brackets: ["one", "two"]'),
    (r"=[\s\[]*(?!true\b|false\b)[^\W\d]", "Put quotes around words"),
)


def read_text(path: Path, limit: int, how_to_save: str = _HOW_TO_SAVE) -> str:
    """The text of a UTF-8 file that a user wrote."""
    from leafcoop.data.pictures import UnreadablePhoto, read_bytes  # an idle farm should not hold Pillow

    try:
        text = read_bytes(path, limit).decode("utf-8-sig")
    except UnreadablePhoto as error:
        raise LeafcoopError(f"{printable(path)}: {error}.") from None
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise LeafcoopError(f"{printable(path)} is not UTF-8 text. {how_to_save}")
    return text


def toml_text(path: Path, limit: int) -> str:
    text = re.sub("\r+\n?", "\n", read_text(path, limit))
    # Text pasted from a page or a message brings no-break spaces, which look like any other.
    return _STRING_OR_ODD_SPACE.sub(lambda found: " " if found[1] else found[0], text)


def read_toml(path: Path, limit: int, example: str) -> dict[str, object]:
    """The file's tables. `example` is a right line, shown where the mistake is not known."""
    text = toml_text(path, limit)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        cause = _cause(str(error), text, f"A right line is: {example}")
        raise LeafcoopError(f"{printable(path)} is not valid TOML: {cause}") from None


def _cause(error: str, text: str, example: str) -> str:
    # TOMLDecodeError has no attribute for the line before Python 3.14.
    if found := re.search(r"at line (\d+)", error):
        number = int(found[1])
    elif "end of document" in error:
        number = text.rstrip().count("\n") + 1
    else:
        return f"{error}. {example}"
    line, reason = text.split("\n")[number - 1].strip()[:120], error.rpartition(" (at")[0]
    if re.match("Cannot (overwrite|declare)", reason):
        cure = "An earlier line gives this already. Keep one"
    else:
        cure = next((cure for pattern, cure in _MISTAKES if re.search(pattern, line, re.ASCII)), "")
    return f"line {number} reads {line!r}. " + (f"{cure}." if cure else f"{reason}. {example}")
