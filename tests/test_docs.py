"""The manual's links resolve, and its commands and flags exist."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from leafcoop.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^ *```.*?\n(.*?)^ *```", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def read(path):
    return path.read_text(encoding="utf-8")


def prose(page):
    return FENCE.sub("", read(page))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The relative ones, each as a file and an anchor."""
    for target in re.findall(r'(?:\]\(|src=")([^)"\s]+)', prose(page)):
        if not re.match(r"\w+:", target):
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def flags_by_command(command, name="leafcoop"):
    if hasattr(command, "commands"):
        parts = [flags_by_command(each, f"{name} {word}") for word, each in command.commands.items()]
        return {name: flags for part in parts for name, flags in part.items()}
    return {name: {"--help"} | {flag for each in command.params for flag in each.opts + each.secondary_opts}}


COMMANDS = flags_by_command(typer.main.get_command(app))


def command_lines(page):
    """The words of each `leafcoop` command in a code block."""
    for block in FENCE.findall(read(page)):
        joined = block.replace("\\\n", " ")
        for line in re.findall(r"(?:^ *|&& |/bin/)(leafcoop [a-z][^&|#\n]*)", joined, re.MULTILINE):
            yield shlex.split(line)


@each_page
def test_code_blocks_are_closed(page):
    assert "```" not in prose(page)


@each_page
def test_links_and_anchors_resolve(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_every_page_is_linked_from_another():
    linked = {path for page in PAGES for path, _ in links(page) if path != page}
    assert not {page.resolve() for page in PAGES[1:]} - linked


def test_pages_that_the_code_cites_exist():
    missing = [
        f"{source.relative_to(ROOT)}: {cited}"
        for folder in ("src", "benchmarks", "examples")
        for source in (ROOT / folder).rglob("*.py")
        for cited in re.findall(r"\bdocs/[\w/-]+\.md", read(source))
        if not (ROOT / cited).is_file()
    ]
    assert not missing


@each_page
def test_commands_in_code_blocks_have_their_flags(page):
    for words in command_lines(page):
        flags = COMMANDS.get(" ".join(words[:2])) or COMMANDS.get(" ".join(words[:3]))
        assert flags, f"no such command: {words}"
        assert not {word.partition("=")[0] for word in words if word.startswith("--")} - flags, words


def test_the_tutorials_commands_are_found():
    """Else the test above would pass on reading nothing."""
    found = {words[1] for words in command_lines(ROOT / "docs/tutorial.md")}
    assert found >= {"demo", "train", "diagnose", "export", "serve"}


def test_the_reference_names_every_command():
    reference = read(ROOT / "docs/commands.md")
    assert not [
        name for name in COMMANDS if not re.search(f"`{name.removeprefix('leafcoop ')}[ `]", reference)
    ]


def test_the_manual_names_every_flag():
    named = {flag for page in PAGES for flag in re.findall(r"--[a-z][a-z0-9-]*", read(page))}
    named |= {flag.replace("--no-", "--") for flag in named}
    missing = {flag for flags in COMMANDS.values() for flag in flags if flag.startswith("--")} - named
    assert not missing, f"The manual does not name {sorted(missing)}."
