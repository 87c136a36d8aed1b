PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint peers

run: .venv/.installed
	$(BIN)/python -m experiments.run --model=multvae

test: .venv/.installed
	$(BIN)/python -m pytest -n 2

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The libraries that the benchmarks compare with, each set in an environment of its own.
peers: .peers/fast/.installed .peers/ratings/.installed .peers/recbole/.installed

.venv/.installed: requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r $<
	touch $@

.peers/%/.installed: benchmarks/peers/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet -r $<
	touch $@
