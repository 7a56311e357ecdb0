"""Detectors and the feature store."""
