# Needs Python 3.11+ and make. If uv is not on the PATH, it is installed into .tools.
UV := $(shell command -v uv 2>/dev/null || echo .tools/uv/bin/uv)
RUN := $(UV) run --frozen
# Three processes keep two cores busy, because many tests wait for a service or a timer.
PYTEST := $(RUN) pytest -n 3 --dist loadgroup
# `test` and `test-services` split the tests by these markers, so each test runs in exactly one of them.
NOT_QUICK := service or slow

.PHONY: run demo test test-services test-all check schemas services conformance differential faults soak bench

run: | $(UV)
	$(RUN) --no-dev lakepact serve

demo: | $(UV)
	$(RUN) --no-dev lakepact demo

test: | $(UV)
	$(PYTEST) -m "not ($(NOT_QUICK))"

test-services: | $(UV)
	$(PYTEST) -m "$(NOT_QUICK)"

test-all: test test-services

check: | $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

schemas: | $(UV)
	$(RUN) python -m lakepact_app.schema_export schemas
	$(RUN) python -m lakepact_app.reference docs/reference

services:
	.ci/install services

conformance: | $(UV)
	.ci/install services engines
	CI=true $(RUN) --group conformance pytest tests/conformance

differential: | $(UV)
	.ci/install services
	CI=true LAKEPACT_TEST_LONG=1 $(RUN) pytest -n 2 tests/differential

faults: | $(UV)
	CI=true LAKEPACT_TEST_LONG=1 $(RUN) pytest -s --timeout 0 tests/acceptance/test_*crashes.py

soak: | $(UV)
	.ci/install services
	CI=true LAKEPACT_TEST_LONG=1 $(RUN) pytest -s --timeout 0 tests/soak tests/integration/test_parsers.py

bench: | $(UV)
	.ci/install services engines peers
	$(RUN) --group conformance python -m benchmarks

.tools/uv/bin/uv:
	python3 -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv
