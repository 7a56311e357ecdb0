"""The functions behind the corpus, tag, count and annotate stages."""
