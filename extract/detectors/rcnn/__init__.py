"""Faster R-CNN with a C4 head, on stock detectron2 or in plain PyTorch."""
