"""A PyTensor graph as a fast callable with derivatives. Knows no statistics.

A graph written for one row is lowered to scalar expressions (`lowering`), differentiated there
(`derivatives`) and printed as straight-line Python (`program`). That text runs on NumPy arrays at
once, or in a Numba loop when the work justifies compiling (`kernel`).
"""
