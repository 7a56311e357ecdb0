"""Captioner architectures in plain PyTorch. `base` has their interface, and `registry` lists them."""
