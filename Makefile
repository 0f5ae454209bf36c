PYTHON ?= python3

.PHONY: demo test test-lowest lint install check-install

demo test test-lowest lint install:
	$(PYTHON) make.py $@

check-install: install
	.ci/check-install
