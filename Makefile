PYTHON ?= python3
BIN := .venv/bin
# Many tests start a fresh interpreter, which is slow without cached bytecode.
PYTEST := PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist loadfile

.PHONY: demo test test-all test-jitter lint docs results release-check

demo: .venv/installed
	$(BIN)/bandlift demo --overwrite $(if $(PHOTO),--photo "$$PHOTO")

test: .venv/installed-dev
	$(PYTEST) -m "not slow"

test-all: .venv/installed-dev
	$(PYTEST)

test-jitter: .venv/installed-dev
	for seed in $(or $(SEEDS),1 2 3 4 5); do \
		$(PYTEST) -m "not slow" --jitter $$seed || exit; \
	done

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm install --no-package-lock --no-audit --no-fund --silent
	npm run --silent lint

docs: .venv/installed-dev
	$(BIN)/mkdocs build --strict

results: .venv/installed-dev
	$(BIN)/pip install --quiet prosail
	$(BIN)/python benchmarks/remake.py $(ONLY)

release-check:
	PYTHON=$(PYTHON) scripts/check_release.sh

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

# Few of these packages' modules are ever imported, so compiling them all wastes time.
.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	touch $@ .venv/installed
