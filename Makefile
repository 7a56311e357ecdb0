# make STAGE [RECIPE=name|file] [DATA=dir] [WORK=dir] [SET="key=value ..."] [MODEL="stage ..."] [ARGS=--force]
VENV ?= .venv
# Empty unless given on the command line: clusters often export a WORK or DATA of their own.
RECIPE :=
DATA :=
WORK :=
SET :=
MODEL :=
ARGS :=

PREFIX := $(if $(filter /%,$(VENV)),,$(CURDIR)/)$(VENV)
READY := $(VENV)/.ready
export PATH := $(PREFIX)/bin:$(PATH)

quote = '$(subst ','\'',$(1))'
option = $(if $(2),$(1) $(call quote,$(2)))
OPTIONS = $(call option,--recipe,$(value RECIPE)) $(call option,--data,$(value DATA)) \
	$(call option,--work,$(value WORK)) $(foreach item,$(value SET),--set $(call quote,$(item))) \
	$(foreach item,$(MODEL),--model $(call quote,$(item))) $(ARGS)

COMMANDS := download corpus features tag count annotate train-xe train-rl train-sat finetune train-pointer predict evaluate report ablation demo status verify gc
.PHONY: help env test lint doctor recipes $(COMMANDS)

help:
	@head -n 1 Makefile | cut -c 3-
	@echo "Targets: $(COMMANDS) doctor recipes env test lint"

$(COMMANDS): $(READY)
	@$(VENV)/bin/capsteer $@ $(OPTIONS)

doctor recipes: $(READY)
	@$(VENV)/bin/capsteer $@

test: $(READY)
	$(VENV)/bin/pytest $(ARGS)

# Type checkers cannot follow the folder-to-package mapping, so they read a tree of links.
lint: $(READY)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	@mkdir -p build/typing/capsteer
	@for folder in annotate common evaluate extract pipeline train; do \
		ln -sfn ../../../$$folder build/typing/capsteer/$$folder; done
	cd build/typing && mypy --config-file ../../pyproject.toml -p capsteer
	$(VENV)/bin/lint-imports

env: $(READY)

CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
# PyTorch's generic CPU build multiplies matrices about twice as fast as the MKL one on AMD processors.
CPU_BUILDS := python=3.12 'detectron2=0.6=cpu*' 'pytorch=*=cpu_generic*'
CUDA_BUILDS := python=3.11 'detectron2=0.6=cuda*' 'pytorch=*=cuda*'
BUILDS = $(if $(shell nvidia-smi -L 2>/dev/null | grep GPU),$(CUDA_BUILDS),$(CPU_BUILDS))
# A wheel such as pyarrow would load the system's older C++ library, after which conda's PyTorch cannot be imported.
LOAD_CONDA_CXX := import ctypes, sys; ctypes.CDLL(sys.prefix + "/lib/libstdc++.so.6")

$(VENV)/.created: environment.yml
ifeq ($(CONDA),)
	python3 -c 'import sys; sys.exit(sys.version_info < (3, 11) and "capsteer needs Python 3.11 or newer")'
	python3 -m venv $(VENV)
else
	sed -n '/^dependencies:/,$$s/^  - //p' environment.yml | tr -d ' ' | xargs \
		$(CONDA) $(if $(wildcard $(VENV)/conda-meta),install,create) --yes --quiet \
		--prefix $(call quote,$(PREFIX)) --override-channels --channel conda-forge $(BUILDS)
	if [ -e $(VENV)/lib/libstdc++.so.6 ]; then echo $(call quote,$(LOAD_CONDA_CXX)) \
		> "$$($(VENV)/bin/python -c 'import site; print(site.getsitepackages()[0])')/conda_libstdcxx.pth"; fi
endif
	@touch $@

$(READY): $(VENV)/.created pyproject.toml
	$(VENV)/bin/python -m pip install --quiet --editable '.[dev]'
	@touch $@
