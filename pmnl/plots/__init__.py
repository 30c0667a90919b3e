"""Figures from results. Nothing here computes a statistic."""
