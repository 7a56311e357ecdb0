"""What several parts need: errors, files, settings, progress and devices."""

from capsteer.common.moved import keep_old_paths

keep_old_paths()
