PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-slow test-lowest fuzz lint stubs docs figures

demo: $(VENV)/.base
	$(BIN)/collab-pac demo

test: $(VENV)/.test
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow"

# Many of these wait for a process or a timeout, so a third worker keeps two cores busy.
test-slow: $(VENV)/.test
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m slow -rs

# It leaves the old versions in place, so it has an environment of its own.
test-lowest:
	$(PYTHON) -m venv $(VENV)-lowest
	$(PYTHON) tests/releases/lowest.py > $(VENV)-lowest/constraints.txt
	$(VENV)-lowest/bin/pip install --quiet --constraint $(VENV)-lowest/constraints.txt --editable '.[test]'
	touch $(VENV)-lowest/.base $(VENV)-lowest/.test
	$(MAKE) test VENV=$(VENV)-lowest

fuzz: $(VENV)/.test
	$(BIN)/python -m tests.fuzz $(FUZZ)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

stubs: $(VENV)/.test
	$(BIN)/python protos/generate.py

docs: $(VENV)/.base
	$(BIN)/python docs/generate_options.py

figures: $(VENV)/.base
	$(BIN)/python tests/benchmarks/paper_figures.py

$(VENV)/.base: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "collab-pac needs Python 3.11 or later. Try: make PYTHON=python3.11"; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(VENV)/.base
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
