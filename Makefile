# Each target installs what it needs into a virtual environment of its own.
PYTHON ?= python3
# The suites and the newest JAX need Python 3.12. Under pyenv it runs only when asked for by
# version. Where there is none, uv fetches one.
PYTHON312 ?= $(shell PYENV_VERSION=3.12 python3.12 -c 'import sys; print(sys.executable)' 2>/dev/null || echo 3.12)
PIP = .venv/bin/pip install -q --no-compile
UV = .venv/bin/uv --system-certs
PYTEST = -m pytest -q -n auto --maxprocesses 4 $(ARGS)

SUITE_TESTS = tests/adapters tests/ecosystem tests/examples
SB3_TESTS = tests/bridges/test_sb3.py tests/bridges/test_manual.py
CORE_TESTS = $(addprefix --ignore=,$(SUITE_TESTS) $(SB3_TESTS))

.PHONY: run train test test-newest test-suites test-sb3 lint docs bench

run: .venv/core
	@.venv/bin/enfold run $(ARGS)

train: .venv/with-examples
	.venv/bin/python examples/ppo.py $(ARGS)

test: .venv/with-test
	.venv/bin/python $(PYTEST) $(CORE_TESTS)

test-newest: .venv-newest/ready
	.venv-newest/bin/python $(PYTEST) $(CORE_TESTS) --ignore=tests/bridges --ignore=tests/test_manual.py

# The bridges run here too, on the older Gymnasium that the suites hold.
test-suites: .venv-suites/ready
	.venv-suites/bin/python $(PYTEST) $(SUITE_TESTS) tests/bridges $(addprefix --ignore=,$(SB3_TESTS))

test-sb3: .venv/with-test
	$(PIP) torch==2.13.0 -e ".[sb3]"
	.venv/bin/python -m pytest -q $(SB3_TESTS)

lint: .venv/with-test .venv/with-lint
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

docs: .venv/with-docs
	.venv/bin/mkdocs build --strict

bench: .venv-suites/ready
	.venv-suites/bin/python -m benchmarks $(ARGS)

.venv/core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP) -e .
	touch $@

.venv/with-%: .venv/core
	$(PIP) -e ".[$*]"
	touch $@

.venv/bin/uv: | .venv/core
	$(PIP) "uv>=0.11"

.venv-newest/ready: pyproject.toml | .venv/bin/uv
	$(UV) venv -q --clear -p $(PYTHON312) .venv-newest
	$(UV) pip install -q -p .venv-newest -e ".[test]"
	touch $@

.venv-suites/ready: pyproject.toml constraints.txt | .venv/bin/uv
	$(UV) venv -q --clear -p $(PYTHON312) .venv-suites
	$(UV) pip install -q -p .venv-suites -c constraints.txt -e ".[bench,test]"
	touch $@
