"""The Visual Genome network in plain PyTorch and `torchvision.ops`. Its tensors have detectron2's names."""
