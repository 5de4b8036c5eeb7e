# Each target installs what it needs into $(VENV), so a fresh machine needs only Python and make.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PIP = $(BIN)/python -m pip install --quiet

.PHONY: demo test check bench

demo: $(VENV)/.product
	$(BIN)/sffl-snn demo

test: $(VENV)/.tools
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

check: $(VENV)/.tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: $(VENV)/.tools
	$(BIN)/sffl-snn bench

# Lava's metadata admits only Python 3.10 and NumPy 1; sffl_chip.lava.compat mends the rest.
$(VENV)/.product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable .
	$(PIP) --no-deps --ignore-requires-python lava-nc==0.10.0
	touch $@

# The data loaders of NeuroBench, SpikingJelly and Tonic need a C compiler, torchaudio and librosa,
# and we use none of them. Sinabs would bring an older nir.
$(VENV)/.tools: $(VENV)/.product
	$(PIP) --editable '.[bench,dask,dev,neo,nir]'
	$(PIP) --no-deps 'neurobench>=2.3' 'spikingjelly>=2; python_version >= "3.11"' 'sinabs>=3.1' pbr
	$(PIP) --no-deps 'tonic>=1.7' importRosbag
	touch $@
