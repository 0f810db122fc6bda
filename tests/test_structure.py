"""What docs/architecture.md promises of the source."""

import ast
import pkgutil
import subprocess
import sys
from pathlib import Path

import leafcoop
from leafcoop.methods import built_in

PACKAGE = Path(leafcoop.__file__).parent


def comparisons_with(names, attribute, *, outside):
    """Where something called `attribute` is compared with one of these strings."""
    for path in PACKAGE.rglob("*.py"):
        if path.relative_to(PACKAGE).parts[0] not in outside:
            for node in ast.walk(ast.parse(path.read_bytes())):
                parts = ast.walk(node) if isinstance(node, ast.Compare) else ()
                strings = {each.value for each in parts if isinstance(each, ast.Constant)}
                if names & strings and attribute in ast.unparse(node):
                    yield path.relative_to(PACKAGE).as_posix()


def test_only_tasks_ask_which_task_it_is():
    assert [*comparisons_with({"classes", "masks"}, "task", outside=["tasks"])] == []


def test_only_methods_and_the_papers_experiments_ask_which_method_it_is():
    assert [*comparisons_with(set(built_in()), "method", outside=["methods", "studies"])] == []
    assert "studies/rice/study.py" in comparisons_with(set(built_in()), "method", outside=[])


def test_no_module_hides_an_exported_name():
    """Importing `leafcoop.gap` would replace the function of that name."""
    assert {each.name for each in pkgutil.iter_modules(leafcoop.__path__)} & set(leafcoop.__all__) == set()


def imported_by(*arguments):
    script = (
        "import atexit, sys; from leafcoop.cli.main import main;"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, check=True)
    return set(done.stderr.decode().split())


def test_help_waits_for_no_slow_import():
    assert "numpy" not in imported_by("--help")
    listing = imported_by("train", "--help")
    assert "leafcoop.methods.privagrivolt" in listing
    assert {"torch", "scipy"} & listing == set()
