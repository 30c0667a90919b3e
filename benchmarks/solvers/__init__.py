"""ODE libraries compared on the solves of one FOCEI fit. See docs/solver-comparison.md.

Each `with_*` module has `prepare(system, route)`, which returns a function from parameters
(subjects, parameters) and times to states (subjects, times, states).
"""
