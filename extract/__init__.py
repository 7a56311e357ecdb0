"""Detectors and the feature store."""

from capsteer.common.moved import keep_old_paths

keep_old_paths()
