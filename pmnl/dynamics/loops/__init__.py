"""The solver's compiled loops, and the memory and coefficients that they share."""
