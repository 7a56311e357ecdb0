"""The readers of caption files: their registry, their base class, and a module for each format."""
