"""NEXT chunks: predicting them, and their statistics."""
