"""Finding, downloading and reading a Faster R-CNN's checkpoint."""
