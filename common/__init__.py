"""What several parts need: errors, settings, the console, devices, files (io) and clusters."""

from capsteer.common.moved import keep_old_paths

keep_old_paths()
