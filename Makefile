PYTHON ?= python3
BIN := .venv/bin

.PHONY: up test slow lanes lint fuzz bench stress-web

up: .venv/installed  ## Start the hub
	$(BIN)/acphub up

test: .venv/installed-dev  ## The quick tests, which need only Python
	$(BIN)/pytest -q -n auto --dist worksteal -m "not lane and not slow" $(ARGS)

slow: .venv/installed-dev  ## The other tests that need only Python
	$(BIN)/pytest -q -n auto --dist worksteal -m "slow and not lane" $(ARGS)

lanes: .venv/installed-dev  ## The tests that need the tools of scripts/kit
	$(BIN)/pytest -q -n auto --dist loadfile -m lane $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

fuzz: .venv/installed-dev  ## Each parser for a minute, or for ARGS="--seconds N"
	$(BIN)/pip install -q --disable-pip-version-check atheris
	for target in $$($(BIN)/python -m fuzz --list); do $(BIN)/python -m fuzz $$target $(ARGS) || exit; done

bench: .venv/installed-dev  ## Needs scripts/kit
	$(BIN)/python -m bench $(ARGS)

stress-web: .venv/installed-dev  ## ARGS=--headed shows the browser
	$(BIN)/python -m bench.browser.lane $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --disable-pip-version-check -c constraints.txt -e .
	@touch $@

.venv/installed-dev: .venv/installed requirements-dev.txt
	$(BIN)/pip install -q --disable-pip-version-check -c constraints.txt -e ".[fleet]" -r requirements-dev.txt
	@touch $@
