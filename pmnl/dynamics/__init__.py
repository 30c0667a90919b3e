"""Differential equations inside formulas. They receive dose events as arrays."""
