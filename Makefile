PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test long quick newest lint bench faults reference venv tools

demo: venv
	scripts/setup.sh demo
	$(BIN)/gemba demo

test: tools
	$(BIN)/pytest -n 2 --dist loadfile -m "not long"

# The rest: whole nights on real projects, several hosts, faults and upgrades.
long: tools
	$(BIN)/pytest -n 2 --dist loadfile -m long

# The tests that need no service, agent CLI, bd, Docker or browser.
quick: venv
	scripts/setup.sh quick
	$(BIN)/pytest -n 2 -m "not slow"

# The quick tests and the demo on conda-forge's newest Python, git and tmux, and not as root.
newest:
	scripts/setup.sh quick
	scripts/newest.sh

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: venv
	scripts/setup.sh bench
	$(BIN)/python -m benchmarks $(ONLY)

ROUNDS ?= 200
faults: venv
	scripts/setup.sh demo
	$(BIN)/pytest tests/faults/test_random_kills.py --fault-rounds $(ROUNDS) --timeout 0

reference: venv
	$(BIN)/python scripts/reference.py

tools: venv
	scripts/setup.sh test

venv: .venv/installed
	@$(BIN)/python -m compileall -q gemba_tasks flows deployments

.venv/installed: pyproject.toml constraints.txt
	PYTHON=$(PYTHON) scripts/setup.sh python
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	mkdir -p .venv/layers
	ln -sfn ../../flows .venv/layers/gemba_flows
	ln -sfn ../../deployments .venv/layers/gemba_deployments
	touch $@
