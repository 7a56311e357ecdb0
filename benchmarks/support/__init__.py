"""What the benchmarks share: timing, generated inputs, and the parts of gpu.py."""
