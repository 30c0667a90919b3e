"""Whether a model describes its data: residuals, their patterns, and leaving data out."""
