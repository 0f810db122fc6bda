"""What docs/architecture.md promises of the source."""

import ast
import pkgutil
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
    scripts = {path.name: path.read_text("utf-8") for path in PACKAGE.glob("export/page/static/*.js")}
    assert scripts and [name for name, text in scripts.items() if "masks" in text] == []


def test_only_methods_and_the_papers_experiments_ask_which_method_it_is():
    assert [*comparisons_with(set(built_in()), "method", outside=["methods", "studies"])] == []
    assert "studies/rice/study.py" in comparisons_with(set(built_in()), "method", outside=[])


def test_no_module_hides_an_exported_name():
    """Importing `leafcoop.gap` would replace the function of that name."""
    assert {each.name for each in pkgutil.iter_modules(leafcoop.__path__)} & set(leafcoop.__all__) == set()
