"""The features stage, which runs a detector over the photos that the cache lacks."""
