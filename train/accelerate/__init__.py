"""Speed-ups for training on a CPU. None of them changes a result."""
