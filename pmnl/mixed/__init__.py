"""Random effects integrated out: their modes, curvatures and quadrature."""
