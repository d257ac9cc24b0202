PYTHON ?= python$(shell cat .python-version)
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

.PHONY: setup demo test lint pytest test-deployments bench browser

setup: .venv/ready

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

# uv installs many times faster than pip. Spark looks for `java` on the PATH, so it is symlinked there.
.venv/ready: .venv/pyvenv.cfg setup.py
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --system-certs --compile-bytecode --python $(BIN)/python --editable '.[dev]'
	java="$$($(BIN)/factmill setup)" && { test "$$java" = $(BIN)/java || ln -sf "$$java" $(BIN)/java; }
	touch $@

demo: setup
	$(BIN)/factmill run

# The report is tested in Debian's Chromium.
browser:
	command -v chromium >/dev/null || { test "$$(id -u)" = 0 || root=sudo; \
	  $$root apt-get update -qq && $$root apt-get install -qq --no-install-recommends chromium >/dev/null; }

# The steps that leave a core idle run in parallel.
test:
	$(MAKE) --jobs 2 --output-sync lint pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

pytest: setup browser
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Tests with a local Spark cluster, an S3 server, Airflow, killed jobs and a full disk.
test-deployments: setup
	$(BIN)/pytest -m deployment --numprocesses 2 --dist loadfile

# BENCH lists the benchmarks to run, and DATA is the directory that contains the datasets.
bench: setup
	$(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python --editable '.[bench]'
	$(BIN)/python -m benchmarks $(if $(DATA),--data-dir $(DATA)) $(BENCH)
