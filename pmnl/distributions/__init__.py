"""Distributions beyond PyMC's."""
