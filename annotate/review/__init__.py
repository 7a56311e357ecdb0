"""Annotated captions as a person reviews them: filtered, a few at a time, and with their corrections."""
