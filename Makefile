PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
RUNNABLE := .venv/runnable
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: install demo test lint check-notebooks export notebooks paper site

# Python 2 can run this check too. $(1) is the Python, and $(2) the mend.
new_enough = $(1) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
	"$(1) is Python %d.%d, and 3.11 or later is needed. $(2)" % sys.version_info[:2] or 0)'

define make_venv
@if test -x $(BIN)/python; then $(call new_enough,$(BIN)/python,Remove .venv and run make again.); \
else $(call new_enough,$(PYTHON),Name another: make PYTHON=python3.12) && \
	{ $(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }; }; fi
endef

$(RUNNABLE): pyproject.toml constraints.txt
	$(make_venv)
	$(PIP) .
	touch $@

$(INSTALLED): pyproject.toml constraints.txt
	$(make_venv)
	$(PIP) ".[dev]"
	touch $@ $(RUNNABLE)

install: $(INSTALLED)  ## Install everything into .venv

demo: $(RUNNABLE)  ## Install what `pga measure` needs, and measure Pythia-160M on the built-in texts
	$(BIN)/pga measure EleutherAI/pythia-160m --max-tokens 64 --per-text 8 --out runs/demo

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check-notebooks: $(INSTALLED)
	$(BIN)/python scripts/notebooks.py check

# mypy uses one core, so the notebooks' checks run beside it.
test: $(INSTALLED)  ## Lint, types, the notebooks' own checks, and pytest
	$(MAKE) --no-print-directory -j 2 lint check-notebooks
	$(BIN)/pytest -q -n 2

export: $(INSTALLED)  ## Write pga_nbdev/ from the notebooks
	$(BIN)/ruff format nbs
	$(BIN)/nbdev-export

notebooks: export  ## Refresh the library notebooks' outputs
	$(BIN)/python scripts/notebooks.py library

paper: export  ## Redraw figures/ and the paper notebooks from figures/rows, with no model
	$(BIN)/python scripts/notebooks.py paper

site: $(INSTALLED)  ## Build the site into _docs and check it. Needs Quarto, and Chrome or Chromium.
	$(PIP) ".[site]"
	$(BIN)/python -m website.build $(PAGES)
	$(BIN)/python -m website.check $(PAGES)
