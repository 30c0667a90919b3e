"""Intervals and bands that are read from the likelihood region."""
