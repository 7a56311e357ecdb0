# Only what PyPI cannot give, or what is tied to it; pip installs the rest from pyproject.toml.
# The Makefile adds the CPU or CUDA builds that suit the machine.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python >=3.11,<3.13
  - pip
  - detectron2 =0.6
  - pytorch >=2.6,<3
  - torchvision
  - spacy >=3.8,<4
  - spacy-model-en_core_web_sm
  - openjdk >=11
