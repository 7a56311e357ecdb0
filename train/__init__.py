"""Captioners, decoding, objectives and the training loop."""
