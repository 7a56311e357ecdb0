"""Chunks, the runs of words that a NEXT token closes: marked ones, predicted ones, and their statistics."""
