"""Recipes: their schema, their loader, and the built-in ones."""
