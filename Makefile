# Each target sets up .venv first if it has to. To choose the Python: make demo PYTHON=python3.12
PYTHON ?= python3 python3.13 python3.12 python3.11
BIN := .venv/bin
INSTALLED := .venv/.installed
OLD_MCP := .venv-old-mcp
PYTEST := $(BIN)/pytest --dist loadgroup

.PHONY: install javascript-clients old-mcp-sdk demo test test-slow test-all lint

install: $(INSTALLED)

# The gateway's tests call it with these, and skip without them.
javascript-clients:
	cd tests/e2e/gateway/javascript && npm install --no-package-lock --ignore-scripts --no-audit --no-fund --loglevel=error

# The MCP client's tests run a server on this, and skip without it. It cannot share .venv with the current SDK.
old-mcp-sdk: | $(BIN)/pip
	$(BIN)/python -m venv $(OLD_MCP)
	$(OLD_MCP)/bin/pip install --quiet --disable-pip-version-check mcp==1.23.3
	@touch $(OLD_MCP)/.installed

demo: $(INSTALLED)
	@$(BIN)/elenco demo $(ARGS)

# The unit and contract tests, and one whole job on Ray. tests/conftest.py has the rule.
test: $(INSTALLED)
	$(PYTEST) -n 2 -m quick $(ARGS)

# All the others: Ray, PostgreSQL, the browser, the commands and the long simulation.
# They often wait for a process or a timeout, so two cores have room for three workers.
test-slow: $(INSTALLED)
	$(PYTEST) -n 3 -m slow $(ARGS)

# Both tiers in one session, so that quick tests fill the other workers while one has the shared Ray.
test-all: $(INSTALLED)
	$(PYTEST) -n 3 $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Elenco and its dependencies in .venv"
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	@touch $@

$(BIN)/pip:
	@for python in $(PYTHON); do \
	  if "$$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then \
	    echo "Creating .venv with $$("$$python" --version)"; \
	    exec "$$python" -m venv .venv; \
	  fi; \
	done; \
	echo "Elenco needs Python 3.11 or later, and found none among: $(PYTHON)." >&2; \
	echo "Install one, or name it: make $(MAKECMDGOALS) PYTHON=/path/to/python3.11" >&2; \
	exit 1
