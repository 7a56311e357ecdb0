"""A corpus of photos and captions: its files, records, splits and photos."""
