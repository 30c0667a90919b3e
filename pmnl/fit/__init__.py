"""`fit_model`, the `Fit` that users hold, and its summaries."""
