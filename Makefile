PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

# Any other target is an experiment, which `sewa list` shows.
COMMANDS := help install test lint report speed gpu-check run sweep
EXPERIMENTS := $(filter-out $(COMMANDS) .venv/%,$(MAKECMDGOALS))

# Only from make's command line: DATA or OUT in the environment usually means something else.
given = $(if $(findstring command line,$(origin $(1))),$(value $(1)))
quoted = '$(subst ','\'',$(1))'
option = $(if $(call given,$(1)),$(2) $(call quoted,$(call given,$(1))))
each = $(foreach word,$(call given,$(1)),$(2) $(call quoted,$(word)))
OPTIONS = $(strip $(call option,SCALE,--scale) $(call option,SEEDS,--seeds) \
	$(call option,DATA,--data) $(call option,METHODS,--methods) $(call option,OUT,--out) \
	$(call option,CONFIG,--config) $(call option,WORKERS,--workers) \
	$(call option,BACKEND,--backend) $(call option,REFERENCE,--reference) \
	$(call each,SET,--set) $(if $(call given,DRY_RUN),--dry-run))
THE_TASK = $(call quoted,$(or $(call given,TASK),$(error name a task, as in TASK=hopper-medium)))

.PHONY: $(COMMANDS) $(EXPERIMENTS)

help:
	@echo 'make table2 [SCALE= SEEDS= DATA= TASKS= METHODS= OUT= SET="key=value .."]'
	@echo 'make run TASK= METHODS=     make sweep TASK= GRID="t=0.1,0.5 M=1,5"'
	@echo 'also: install test lint report speed gpu-check, and any experiment in `sewa list`'

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@echo 'Installing into .venv; the first time, this takes a few minutes.'
	@test -x $(BIN)/python || $(PYTHON) -m venv .venv
	@$(if $(TORCH_INDEX),$(PIP) --index-url $(TORCH_INDEX) torch torchvision)
	@$(PIP) --editable .
	@touch $@

$(INSTALLED)-dev: $(INSTALLED)
	@$(PIP) --editable '.[dev]'
	@touch $@

$(EXPERIMENTS): $(INSTALLED)
	@$(BIN)/sewa reproduce $(call quoted,$@) $(call option,TASKS,--tasks) $(OPTIONS)

run: $(INSTALLED)
	@$(BIN)/sewa run $(THE_TASK) $(OPTIONS)

sweep: $(INSTALLED)
	@$(BIN)/sewa sweep $(THE_TASK) $(call each,GRID,--grid) $(OPTIONS)

report: $(INSTALLED)
	@$(BIN)/sewa report $(call quoted,$(or $(call given,OUT),results))

speed: $(INSTALLED)
	@$(BIN)/python scripts/speed $(call option,OUT,--out)

gpu-check: $(INSTALLED)
	@$(BIN)/python scripts/gpu_check.py

test: $(INSTALLED)-dev
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: $(INSTALLED)-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/python scripts/pin_versions.py --check
