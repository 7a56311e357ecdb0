"""Captioner architectures."""
