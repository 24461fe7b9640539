PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-real lint reference docs bench

demo: $(VENV)/.installed
	$(BIN)/crawl demo

# The tests often wait on sockets, so more workers than cores pay off. Where Python writes no
# bytecode, each process would compile the package again, and each worker all of the tests.
test: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q crawler
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -qq --collect-only >/dev/null || true # reported below
	$(BIN)/pytest -q -n 5 --ignore tests/real

# Crawls of other people's servers, and beside their crawlers. CONTRIBUTING.md names the packages.
test-real: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n 3 --dist loadfile tests/real

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: $(VENV)/.installed-dev
	$(BIN)/python docs/reference/generate.py

# A broken link or anchor fails the build.
docs: $(VENV)/.installed-dev
	rm -rf build/pages && mkdir -p build/pages
	cp -r *.md docs examples proxies spiders build/pages
	$(BIN)/mkdocs build

bench: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q crawler
	$(BIN)/python benchmarks/run.py $(ONLY) $(FLAGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ $(VENV)/.installed
