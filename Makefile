# Each target sets up .venv first, at the versions in constraints.txt.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The benchmark's fastest peer has no build for Python 3.15, so it gets an environment of its own.
INTELEX := .venv-intelex
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo quick test lint bench pins clean

demo: $(VENV)/.core
	$(BIN)/kernelpipe run --out data/demo
	$(BIN)/kernelpipe predict data/demo data/rings.csv --out data/demo/predictions.csv

quick: $(VENV)/.dev
	$(BIN)/python -m pytest -n 2 --dist loadfile -m "not slow" $(ARGS)

# Two files at a time, since many tests wait on servers.
test: $(VENV)/.dev
	$(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),$(INTELEX)/.done)
	$(BIN)/python -m benchmarks $(if $(DATA),--data $(DATA)) $(ARGS)

# Rewrites constraints.txt for every platform and Python from 3.15 up. ARGS=--upgrade moves the pins.
pins: $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --universal --python-version 3.15 \
		--no-annotate --custom-compile-command "make pins" -o constraints.txt $(ARGS)

clean:
	rm -rf $(VENV) $(INTELEX) data/demo

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("kernelpipe needs Python 3.15 or later. Name one: make PYTHON=python3.15")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e ".[$*]"
	@touch $@ $(VENV)/.core

$(INTELEX)/.done: benchmarks/intelex.txt constraints.txt | $(VENV)/.bench
	$(BIN)/uv venv --quiet --clear --seed --no-project --python 3.14 $(INTELEX)
	$(INTELEX)/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -r $<
	@touch $@
