"""Objectives, which turn a model and a batch into a loss."""
