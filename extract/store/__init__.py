"""Stored features: shards, a corpus's index into them, and a PyTorch dataset."""
