"""Statistics of an annotation result, their display, and the difference between two results."""
