# make STAGE [RECIPE=name|file] [DATA=dir] [WORK=dir] [SET="key=value ..."] [MODEL="stage|name ..."] [NAME=name] [ARGS=--force]
VENV ?= .venv
# Empty unless given on the command line: clusters often export a WORK or DATA of their own.
RECIPE :=
DATA :=
WORK :=
SET :=
MODEL :=
NAME :=
ARGS :=
# For `make env` on a login node without a GPU: the CUDA version that nvidia-smi shows on the compute nodes.
CUDA :=

# Make would expand a $(...) in a variable from the command line, even one that it only exports.
TEXTS := VENV RECIPE DATA WORK SET MODEL NAME ARGS CUDA $(if $(filter undefined,$(origin CONDA)),,CONDA)
$(foreach name,$(TEXTS),$(eval override $(name) := $$(value $(name))))
define NEWLINE


endef
$(foreach name,$(TEXTS),$(if $(findstring $(NEWLINE),$($(name))),$(error $(name) holds a line break. Take it out)))

PREFIX := $(if $(filter /%,$(VENV)),,$(CURDIR)/)$(VENV)
READY := $(VENV)/.ready
export PATH := $(PREFIX)/bin:$(PATH)

quote = '$(subst ','\'',$(1))'
option = $(if $(2),$(1) $(call quote,$(2)))
OPTIONS = $(call option,--recipe,$(RECIPE)) $(call option,--data,$(DATA)) $(call option,--work,$(WORK)) \
	$(foreach item,$(SET),--set $(call quote,$(item))) $(foreach item,$(MODEL),--model $(call quote,$(item))) \
	$(call option,--name,$(NAME))
BIN = $(call quote,$(VENV)/bin)
# A command followed by the words of ARGS. xargs divides them at spaces outside quotes, and expands nothing.
with_args = $(if $(ARGS),IFS=$$(printf '\037'); set -f; \
	words=$$(printf %s $(call quote,$(ARGS)) | xargs printf '%s\037') && exec $(1) $$words,$(1))

COMMANDS := download corpus features tag count annotate ground audit train-xe train-rl train-sat finetune train-pointer adapt predict evaluate report ablation demo serve status verify gc runs compare sweep
.PHONY: help env test lint doctor recipes $(COMMANDS)

help:
	@head -n 1 Makefile | cut -c 3-
	@echo "Targets: $(COMMANDS) doctor recipes env test lint"

$(COMMANDS): $(READY)
	@$(call with_args,$(BIN)/capsteer $@ $(OPTIONS))

doctor recipes: $(READY)
	@$(call with_args,$(BIN)/capsteer $@)

# Each of the two processes gets half of the cores, or their threads would wait for each other.
test: export OMP_NUM_THREADS ?= $(shell echo $$((($$(nproc) + 1) / 2)))
test: $(READY)
	$(call with_args,$(BIN)/pytest -n 2 --dist worksteal)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports imports.toml

env: $(READY)

# The redirection makes Make 4.2.1 use a shell, without which it does not find `command`.
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool) 2>/dev/null)))
# PyTorch's generic CPU build multiplies matrices about twice as fast as the MKL one on AMD processors.
CPU_BUILDS := python=3.12 'detectron2=0.6=cpu*' 'pytorch=*=cpu_generic*'
CUDA_BUILDS := python=3.11 'detectron2=0.6=cuda*' 'pytorch=*=cuda*'
# .created remembers the CUDA switch, so that a later update on the login node keeps the CUDA builds.
BUILT_FOR := $(shell cat $(call quote,$(VENV)/.created) 2>/dev/null)
FOR_CUDA := $(or $(CUDA),$(BUILT_FOR))
HAS_GPU = $(or $(FOR_CUDA),$(shell nvidia-smi -L 2>/dev/null | grep GPU))
# A wheel such as pyarrow would load the system's older C++ library, after which conda's PyTorch cannot be imported.
LOAD_CONDA_CXX := import ctypes, sys; ctypes.CDLL(sys.prefix + "/lib/libstdc++.so.6")
SITE_PACKAGES = $(BIN)/python -c 'import site; print(site.getsitepackages()[0])'

ifneq ($(and $(wildcard $(VENV)/conda-meta),$(wildcard $(VENV)/.created),$(filter-out $(BUILT_FOR),$(FOR_CUDA))),)
$(error $(VENV) was not built with this CUDA switch. Delete it, and run the command again)
endif

PACKAGES = sed -n '/^dependencies:/,$$s/^  - //p' environment.yml | tr -d ' '
# conda offers CUDA builds only where it sees a driver, or is told of one.
INSTALL = $(if $(FOR_CUDA),CONDA_OVERRIDE_CUDA=$(call quote,$(FOR_CUDA))) xargs \
	$(foreach word,$(CONDA),$(call quote,$(word))) $(if $(wildcard $(VENV)/conda-meta),install,create) --yes --quiet \
	--prefix $(call quote,$(PREFIX)) --override-channels --channel conda-forge
INSTALL_FOR_GPU = $(PACKAGES) | $(INSTALL) $(CUDA_BUILDS) || { \
	echo "warning: conda gave no CUDA build of detectron2, which only features.detector=detectron2 needs. pip installs PyTorch instead." >&2; \
	$(PACKAGES) | grep -vE '^(detectron2|pytorch|torchvision)' | $(INSTALL) python=3.11; }

$(VENV)/.created: environment.yml
ifeq ($(CONDA),)
	python3 -c 'import sys; sys.exit(sys.version_info < (3, 11) and "capsteer needs Python 3.11 or newer")'
	python3 -m venv $(call quote,$(VENV))
else
	$(if $(HAS_GPU),@$(INSTALL_FOR_GPU),$(PACKAGES) | $(INSTALL) $(CPU_BUILDS))
	if [ -e $(call quote,$(VENV))/lib/libstdc++.so.6 ]; then echo $(call quote,$(LOAD_CONDA_CXX)) \
		> "$$($(SITE_PACKAGES))/conda_libstdcxx.pth"; fi
endif
	@echo $(call quote,$(FOR_CUDA)) > $(call quote,$@)

$(READY): $(VENV)/.created pyproject.toml
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $(call quote,$@)
