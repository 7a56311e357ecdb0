"""Control signals, which give each caption a level of length, of tense, or of a user's own kind."""
