"""Caption metrics, and the scorer that runs them."""
