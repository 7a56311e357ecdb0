"""A small generated corpus, so that the pipeline runs without a data set."""
