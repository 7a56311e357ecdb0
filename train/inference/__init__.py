"""Writing captions with a trained model, for a split or for new photos."""
