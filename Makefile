PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
RUNNABLE := .venv/runnable
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: install torch demo test lint check-notebooks export notebooks paper site

# Python 2 can run this check too. $(1) is the Python, and $(2) the mend.
new_enough = $(1) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
	"$(1) is Python %d.%d, and 3.11 or later is needed. $(2)" % sys.version_info[:2] or 0)'

# Installs $(1) into .venv. A new .venv whose install fails is removed; one that was there is kept.
define install_in_venv
@if test -e .venv; then \
	test -x $(BIN)/python || { echo ".venv has no Python. Remove it and run make again." >&2; exit 1; }; \
	$(call new_enough,$(BIN)/python,Remove .venv and run make again.) && $(PIP) $(1); \
else \
	$(call new_enough,$(PYTHON),Name another: make PYTHON=python3.12) && \
	{ $(PYTHON) -m venv .venv && $(PIP) $(1) || { rm -rf .venv; exit 1; }; }; \
fi
endef

$(RUNNABLE): pyproject.toml constraints.txt
	@echo "Installing into .venv, which takes a few minutes."
	$(call install_in_venv,--editable .)
	touch $@

$(INSTALLED): pyproject.toml constraints.txt
	@echo "Installing into .venv, which takes a few minutes."
	$(call install_in_venv,--editable ".[dev]")
	touch $@ $(RUNNABLE)

torch:  # alone, for .ci/run to share with a second environment
	$(call install_in_venv,torch)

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
	$(BIN)/pytest -q -n 2 --dist worksteal

export: $(INSTALLED)  ## Write pga_nbdev/ from the notebooks
	$(BIN)/ruff format nbs
	$(BIN)/nbdev-export

notebooks: export  ## Refresh the library notebooks' outputs
	$(BIN)/python scripts/notebooks.py library

paper: export  ## Redraw figures/ and the paper notebooks from figures/rows, with no model
	$(BIN)/python scripts/notebooks.py paper

site: $(INSTALLED)  ## Build the site into _docs and check it. Needs Quarto, and Chrome or Chromium.
	$(PIP) --editable ".[site]"
	$(BIN)/python -m website.build $(PAGES)
	$(BIN)/python -m website.check $(PAGES)
