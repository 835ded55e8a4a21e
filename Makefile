# Each target does its own set-up on Debian or Ubuntu.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

DEMO_PACKAGES := python3-venv
TEST_PACKAGES := $(DEMO_PACKAGES) python3-dev g++ git pkg-config libsystemd-dev mosquitto mosquitto-clients \
	prometheus shellcheck systemd openssl libfaketime chromium

# Installs those of the packages $(1) that are missing.
define apt
	@missing=$$(for p in $(1); do dpkg-query -Wf '$${Status}' $$p 2>/dev/null | grep -q 'ok installed' || echo $$p; done); \
	[ -z "$$missing" ] || { $(SUDO) apt-get update -q && \
		$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends $$missing; }
endef

.PHONY: demo test lint soak test-install test-packages

demo: $(VENV)/.demo
	$(BIN)/vitag demo

test: lint
	$(BIN)/pytest -n 3 --dist loadfile

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

soak: $(VENV)/.dev
	$(BIN)/pytest -m soak

test-install: $(VENV)/.dev
	$(call apt,debootstrap procps systemd-container)
	$(SUDO) $(BIN)/pytest -m install

test-packages:
	$(call apt,$(TEST_PACKAGES))

$(BIN)/pip:
	$(call apt,$(DEMO_PACKAGES))
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.dev: pyproject.toml | test-packages $(BIN)/pip
	$(BIN)/pip install -q torch==2.13.0
	$(BIN)/pip install -q -e '.[systemd,train,dev]'
	touch $@
