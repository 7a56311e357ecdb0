"""What several parts need: errors, files, settings, progress and devices."""
