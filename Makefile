PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin

.PHONY: demo test lint install

demo: install
	$(BIN)/mmskel demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadscope

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: .venv/installed

.venv/installed: .venv/python-$(PYTHON_VERSION) requirements/lock.txt requirements/mmaction.txt setup.py
	$(BIN)/pip install --no-compile -r requirements/lock.txt
	$(BIN)/python -W ignore -m compileall -q -j 0 .venv/lib  # pip compiles on one core
	$(BIN)/pip install --no-deps -r requirements/mmaction.txt
	$(BIN)/pip install --no-deps --no-build-isolation -e .
	$(BIN)/python -c "import yapf"  # writes its cache before parallel processes race to
	touch $@

# Without $(PYTHON) on the PATH, uv finds or downloads the interpreter.
.venv/python-$(PYTHON_VERSION):
	@$(PYTHON) -m venv --clear .venv >/dev/null 2>&1 \
	|| { python3 -m venv .uv && .uv/bin/pip install -q uv \
	     && .uv/bin/uv venv -q --clear --seed --python $(PYTHON_VERSION) .venv; } >/dev/null 2>&1 \
	|| { echo "Install Python $(PYTHON_VERSION) with its venv module (https://www.python.org/downloads/), then run make again." >&2; exit 1; }
	@touch $@
