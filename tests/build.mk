# The whole test run, which ends with a count of what passed and what failed.
#
#   make test                    everything but the long tests
#   make test-long               the long tests
#   make system [PYTEST=ARGS]    the tool and system tests alone, or a choice of them
#
# A part with a check of its own adds its target to CHECKS or LONG_CHECKS.

include tests/lint.mk

CHECKS += all audit build-clang lint unit fuzz

.PHONY: test test-long system build-clang

build-clang:
	$(MAKE) BUILD=$(BUILD)/clang CC=clang all

test: deps
	@$(PYTHON) tests/run.py --jobs $(JOBS) $(sort $(CHECKS))

test-long: deps
	@$(PYTHON) tests/run.py --jobs $(JOBS) --long all $(LONG_CHECKS)

system:
	$(PYTHON) -m pytest $(PYTEST)
