"""The stage graph: what each stage reads, and the plain function that does its work.

Heavy functions are imported when their stage runs, so that a cached command never loads PyTorch.
"""
