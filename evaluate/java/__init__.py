"""The official Java tools: METEOR, SPICE and CoreNLP's tokeniser."""
