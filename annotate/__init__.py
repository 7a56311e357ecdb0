"""Corpora, tokens, tags, vocabulary and control levels."""

from capsteer.common.moved import keep_old_paths

keep_old_paths()
