PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
STAMP := $(VENV)/.installed
LITE ?= .venv-lite
LITE_STAMP := $(LITE)/.installed
CODE := src tests benchmarks examples lite
WINE_TOOL ?= $(wildcard ../shared/tools/windows-python)
WINE_HOME ?= $(HOME)/.cache/leafcoop-wine
WINDOWS_PYTHON ?= $(if $(WINE_TOOL),$(WINE_TOOL) run $(WINE_HOME))
FIREFOX ?= $(firstword $(shell command -v firefox-esr; command -v firefox) firefox)
# The pinned Playwright sends a command that no released Firefox knows yet.
FIREFOX_DRIVER := $(VENV)/playwright-1.62.0
PAGE_TESTS = OMP_NUM_THREADS=1 LEAFCOOP_PAGE_SLOW=1 $(BIN)/pytest $(ARGS) tests/export/page

.PHONY: install demo test test-lite test-page test-page-firefox test-page-one-thread test-windows lint format pins wheels

install: $(STAMP)

demo: $(LITE_STAMP)
	$(LITE)/bin/leafcoop demo $(ARGS)

# Even on 2 cores, since the tests of the network spend much of their time waiting.
# By default xdist runs the files with the fewest tests last, and those hold our longest tests.
test: $(STAMP)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder --durations 20 $(ARGS)

test-lite: $(LITE_STAMP)
	$(LITE)/bin/python -m pip install --quiet --constraint constraints.txt pytest
	OMP_NUM_THREADS=1 $(LITE)/bin/pytest tests/lite $(ARGS)

# With the slow cases that `test` skips: --shade and other traced exports.
test-page: $(STAMP)
	$(PAGE_TESTS) tests/export/test_exporting.py

test-page-one-thread: $(STAMP)
	LEAFCOOP_PAGE_THREADS=1 $(PAGE_TESTS)

test-page-firefox: $(STAMP) | $(FIREFOX_DRIVER)
	PYTHONPATH="$(abspath $(FIREFOX_DRIVER))" LEAFCOOP_BROWSER="$(FIREFOX)" $(PAGE_TESTS)

$(FIREFOX_DRIVER): | $(STAMP)
	$(BIN)/python -m pip install --quiet --target $@ $(subst -,==,$(notdir $@))

# pip builds them in an environment of its own, so this needs no PyTorch.
wheels: | $(LITE)/bin/pip
	rm -f dist/leafcoop-*.whl dist/leafcoop_lite-*.whl
	$(LITE)/bin/python -m pip wheel --quiet --no-deps --wheel-dir dist . ./lite

# Through pipes, since under Wine Python cannot start on a Linux file.
test-windows: SHELL := bash
test-windows: wheels $(if $(filter $(WINE_HOME),$(WINDOWS_PYTHON)),$(WINE_HOME)/.installed)
	$(if $(WINDOWS_PYTHON),,$(error Give the command that runs a Windows Python: WINDOWS_PYTHON="wine python.exe"))
	set -o pipefail; OMP_NUM_THREADS=1 $(WINDOWS_PYTHON) tests/windows/run.py $(ARGS) </dev/null 2>&1 | cat

$(WINE_HOME)/.installed: | $(LITE)/bin/pip
	$(LITE)/bin/python -m pip install --quiet uv
	echo pip | PATH="$(abspath $(LITE))/bin:$$PATH" $(WINE_TOOL) setup $(WINE_HOME) -
	touch $@

lint: $(STAMP)
	$(BIN)/ruff check $(CODE)
	$(BIN)/ruff format --check $(CODE)
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(STAMP)
	$(BIN)/ruff check --fix-only $(CODE)
	$(BIN)/ruff format $(CODE)

# Installs without the old pins, which may contradict an edited pyproject.toml.
pins: | $(BIN)/pip
	$(BIN)/python -m pip install --editable '.[dev]'
	$(BIN)/python -c "$$WRITE_PINS"

$(STAMP): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

# The light wheel holds a copy of the source. The pins are Linux's, so other systems take the newest wheels.
$(LITE_STAMP): pyproject.toml constraints.txt lite/pyproject.toml lite/hatch_build.py \
		$(shell find src -name __pycache__ -prune -o -type f -print) | $(LITE)/bin/pip
	$(LITE)/bin/python -m pip install ./lite \
		$(if $(filter Linux,$(shell uname)),--constraint constraints.txt,--prefer-binary)
	touch $@

$(BIN)/pip $(LITE)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("leafcoop needs Python 3.11 or newer: add PYTHON=python3.11")'
	$(PYTHON) -m venv $(@:/bin/pip=)

# Unlike `pip freeze`, this leaves out whatever else has been installed in the environment.
define WRITE_PINS
from importlib.metadata import distribution
from pathlib import Path
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

seen, todo = set(), {("leafcoop", ""), ("leafcoop", "dev")}
while todo:
    name, extra = todo.pop()
    seen.add((name, extra))
    for need in map(Requirement, distribution(name).requires or ()):
        if need.marker is None or need.marker.evaluate({"extra": extra}):
            todo |= {(canonicalize_name(need.name), each) for each in ("", *need.extras)} - seen
names = sorted({name for name, _ in seen} - {"leafcoop"})
pins = [f"{name}=={distribution(name).version.partition('+')[0]}\n" for name in names]
Path("constraints.txt").write_text("# Development versions, written by `make pins`.\n" + "".join(pins))
endef
export WRITE_PINS
