PYTHON ?= python3
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)

.PHONY: repro test quick lint venv

repro: venv
	dvc repro
	dvc metrics show

test: venv
	pytest -n 2 --dist loadgroup

quick: venv
	pytest -n 2 --dist loadgroup -m "not slow"

lint: venv
	ruff check .
	ruff format --check .
	mypy
	lint-imports

venv: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@
