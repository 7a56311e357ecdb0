"""The commands that list, compare and hand on trained models."""
