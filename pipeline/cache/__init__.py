"""The content-keyed cache: what a stage is, how it runs, and the work folder that keeps its results."""
