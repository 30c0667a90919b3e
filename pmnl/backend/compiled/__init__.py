"""Functions that compiled code calls without Python."""
