PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
DEV := .venv/.dev-installed
PIP_INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# The tests start hundreds of Pythons: let them keep their bytecode, and start no BLAS threads.
PYTEST := PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1 $(BIN)/pytest
VLLM := .cache/vllm
# On loopback, with no usage report, and with bytecode kept, as vLLM has many processes to start.
IN_VLLM := PATH=$(CURDIR)/$(VLLM)/bin:$$PATH PYTHONDONTWRITEBYTECODE= VLLM_NO_USAGE_STATS=1 \
	VLLM_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo VLLM_CPU_KVCACHE_SPACE=1 \
	VLLM_CPU_OMP_THREADS_BIND=nobind VLLM_CACHE_ROOT=$(CURDIR)/.cache/vllm-compiled

.DEFAULT_GOAL := help
.PHONY: help install demo demo-kafka test test-fast test-long test-vllm test-guides test-tools kafka-jars lint chaos constraints

help: ## List these targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 20

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/need python3-venv python3-venv
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/python
	$(PIP_INSTALL) --editable .
	@touch $@

$(DEV): pyproject.toml constraints.txt | $(BIN)/python
	$(PIP_INSTALL) --editable '.[dev]'
	@touch $@ $(INSTALLED)

$(VLLM)/.installed: scripts/vllm-env scripts/vllm-requirements.txt pyproject.toml
	scripts/vllm-env $(PYTHON) $(VLLM)
	@touch $@

install: $(INSTALLED) ## Install into .venv

demo: $(INSTALLED) ## Run the daemon on the sample, with no broker (ARGS=--exit to end after it)
	$(BIN)/probe-monitor demo $(ARGS)

demo-kafka: $(INSTALLED) kafka-jars ## Run the same demo through a real, throwaway Kafka
	$(BIN)/python scripts/demo_kafka.py $(ARGS)

kafka-jars:
	@scripts/local-kafka --fetch-only

test-tools: kafka-jars
	@scripts/need openssl openssl

# More workers than cores, as much of the time goes in waiting. Long files are collected first.
test: $(DEV) test-tools ## Run all but the long tests, on real Kafka and Prometheus (ARGS go to pytest)
	$(PYTEST) -m 'not long' --numprocesses 4 --dist loadfile --no-loadscope-reorder --durations 10 $(ARGS)

test-fast: $(DEV) ## Run the quick tests that need no server or fetched tool, in about a minute
	$(PYTEST) -m 'not external and not long and not slow' --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

test-long: $(DEV) test-tools ## Run the long fault runs, large simulations and the whole stack
	$(PYTEST) -m long --numprocesses 3 --dist loadfile --durations 10 $(ARGS)

test-vllm: $(VLLM)/.installed kafka-jars ## Run the plug-in in real vLLM, on a CPU, with real Kafka
	$(IN_VLLM) python -m pytest --timeout 1200 --durations 10 tests/in_vllm $(ARGS)

test-guides: $(DEV) test-tools ## Run the guides from the wheel, in an empty environment
	rm -rf .cache/guides
	$(BIN)/python -m build --wheel --no-isolation --outdir .cache/guides .
	$(PYTHON) -m venv .cache/guides/venv
	.cache/guides/venv/bin/pip install --quiet "$$(echo .cache/guides/*.whl)[registry,report]"
	GUIDE_VENV=.cache/guides/venv $(PYTEST) -k 'guide or readme or through_an_upgrade' $(ARGS)

lint: $(DEV) ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --package monitor --package deploy
	$(BIN)/lint-imports

chaos: $(DEV) kafka-jars ## Inject 100 faults into 5 million margins, and check every claim
	$(BIN)/python -m tests.chaos $(ARGS)

constraints: ## Pin the newest versions in constraints.txt
	$(PYTHON) -m venv --clear .cache/constraints
	.cache/constraints/bin/python -m pip install --quiet --editable '.[dev]'
	.cache/constraints/bin/python -m pip freeze --exclude-editable > constraints.txt

-include */*.mk
