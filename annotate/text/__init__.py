"""Words: tokenisers, taggers, the vocabulary, n-grams and bad endings."""
