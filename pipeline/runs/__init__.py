"""Results by name: pinning, listing, comparing and exporting them."""
