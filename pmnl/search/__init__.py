"""Optima and the likelihood region of any objective. It knows nothing of models or data."""
