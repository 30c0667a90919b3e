"""Figures of a cutoff study."""
