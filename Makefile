PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test lint check-notebooks export notebooks paper site

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

install: $(INSTALLED)  ## Install everything into .venv

demo: $(INSTALLED)  ## Measure Pythia-160M on the built-in texts
	$(BIN)/pga measure EleutherAI/pythia-160m --max-tokens 64 --out runs/demo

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
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[site]"
	$(BIN)/python -m website.build $(PAGES)
	$(BIN)/python -m website.check $(PAGES)
