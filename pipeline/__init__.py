"""The command line, recipes, stage graph and cache."""
