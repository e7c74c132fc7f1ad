# The whole test run.

# The distribution's interpreter, which sees the distribution's Python packages.
PYTHON ?= $(firstword $(wildcard /usr/bin/python3) python3)

include tests/lint.mk
