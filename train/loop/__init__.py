"""The training loop, with its optimiser, schedules, saved state, logs and processes."""
