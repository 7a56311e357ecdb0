"""Detectors, which turn photos into regions."""
