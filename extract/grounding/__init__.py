"""Locating phrases in photos, with an open-vocabulary detector."""
