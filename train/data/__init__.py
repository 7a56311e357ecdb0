"""Training data: splits, batches, and the checks that come before training."""
