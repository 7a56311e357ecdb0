"""Readers for caption files and split lists."""
