# Needs only Python 3.11+, git and make. `make test PYTHON=/path/to/python` chooses the interpreter.
PYTHON ?= $(shell for python in python3 python3.15 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
NEW_VENV = $(or $(PYTHON),$(error found no Python 3.11 or newer; install one, or set PYTHON)) -m venv
INSTALL = -m pip install --quiet --disable-pip-version-check

PREFIX ?= $(HOME)/.local
INSTALLED := $(PREFIX)/share/dwpd
DEV := .venv
DEMO := .venv/demo

.PHONY: install demo test test-long lint bench soak fuzz

install:
	test -x "$(INSTALLED)/bin/pip" || $(NEW_VENV) "$(INSTALLED)"
	"$(INSTALLED)/bin/python" $(INSTALL) '.[mcp,metrics,notify,web]'
	mkdir -p "$(PREFIX)/bin"
	ln -sf "$(INSTALLED)/bin/dwpd" "$(INSTALLED)/bin/dwp" "$(PREFIX)/bin/"
	@command -v dwpd >/dev/null || echo 'Now add it to your PATH: export PATH="$(PREFIX)/bin:$$PATH"'

demo: $(DEMO)/installed
	@$(DEMO)/bin/dwpd demo

test: $(DEV)/installed
	$(DEV)/bin/pytest --numprocesses 4 -m 'not long' $(ARGS)

test-long: $(DEV)/installed
	$(DEV)/bin/pytest --numprocesses 4 -m long $(ARGS)

lint: $(DEV)/installed
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports

bench: $(DEV)/installed
	$(DEV)/bin/python -m benchmarks.bench $(ARGS)

soak: $(DEV)/installed
	$(DEV)/bin/python -m benchmarks.soak $(ARGS)

fuzz: $(DEV)/installed
	$(DEV)/bin/python -m tests.fuzz $(ARGS)

$(DEV)/installed: pyproject.toml
	test -x $(DEV)/bin/pip || $(NEW_VENV) $(DEV)
	$(DEV)/bin/python $(INSTALL) --editable '.[dev]'
	@touch $@

# Compiling only the modules that the demo imports is quicker than compiling them all.
$(DEMO)/installed: pyproject.toml
	test -x $(DEMO)/bin/pip || $(NEW_VENV) $(DEMO)
	$(DEMO)/bin/python $(INSTALL) --no-compile --editable .
	@touch $@
