PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint benchmark studies

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(VENV)/.installed
	rm -rf out/demo
	$(BIN)/tgisim fit examples/data/scans.csv --patients examples/data/patients.csv --time-unit day \
		--model stgi --hazard weibull --effects kill:arm,decay:arm,death:arm,death_shape:arm \
		--out out/demo/fit
	$(BIN)/tgisim simulate out/demo/fit --replicates 1000 --seed 1 --out out/demo/trials

test: $(VENV)/.installed
	$(BIN)/python -m pytest --numprocesses auto --dist loadfile

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.installed
	$(BIN)/python benchmarks/run.py

studies: $(VENV)/.installed
	$(BIN)/python benchmarks/studies.py
