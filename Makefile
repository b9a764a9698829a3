PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test docs

run: .venv/installed
	$(BIN)/retseg view

docs: .venv/installed
	$(BIN)/zensical build --strict --clean

test: docs
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	sh .ci/with-display $(BIN)/pytest --numprocesses 2 --dist loadgroup

# uv finds or fetches the Python in .python-version, and installs in seconds what takes pip minutes.
.venv/installed: pyproject.toml .python-version
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet --disable-pip-version-check uv
	.uv/bin/uv venv --quiet --clear --seed .venv
	.uv/bin/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[test]'
	touch $@
