"""Captioners, decoding, objectives and the training loop."""

from capsteer.common.moved import keep_old_paths

keep_old_paths()
