PYTHON ?= python3
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
# Python compiles what it imports, once. pip would take minutes to compile everything.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: repro test quick lint venv

repro: venv
	dvc repro
	dvc metrics show

test: venv
	pytest -n 3 --dist loadgroup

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
	$(VENV)/bin/python -m pip install --quiet --no-compile -c constraints.txt -e ".[dev]"
	touch $@
