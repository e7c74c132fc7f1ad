# Measurements for docs/performance.md; see study.py.

STUDIES ?= pause footprint scaling overhead

.PHONY: study
study:
	PYTHONPATH=tools:tests/system $(PYTHON) -u tests/studies/study.py $(STUDIES)
