"""ODE libraries compared on solves with sensitivities. See docs/solver-comparison.md.

Each `with_*` module has `prepare(system, route, tolerance)`. It returns a function that takes rows
of parameters to the states and their derivatives, of shape (rows, times, 1 + parameters, states).
"""
