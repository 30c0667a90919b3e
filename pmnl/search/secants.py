"""Hessians from the change in the gradient, where an exact one costs many gradients."""

import numpy as np

from pmnl.search.problem import Problem, States

_SOUND = 1e-4  # the least that a step may share with the gradient's miss, for an update


def by_secants(problem: Problem, states: States, points: np.ndarray, exact: np.ndarray) -> States:
    """Evaluate at points reached from `states`. All but the `exact` members update their Hessians
    by the symmetric rank-one formula (Nocedal and Wright 2006, section 6.2)."""
    trial = States(points, np.empty(len(points)), np.empty_like(points), states.hessians.copy())
    if exact.any():
        trial.put(exact, problem.at(points[exact]))
    if (rest := ~exact).any():
        trial.values[rest], trial.gradients[rest] = problem(points[rest], 1)
        steps = points - states.points
        miss = trial.gradients - states.gradients - (states.hessians @ steps[..., None])[..., 0]
        bend = (miss * steps).sum(1)
        rest &= np.abs(bend) > _SOUND * np.abs(miss * steps).sum(1)
        trial.hessians[rest] += (miss[:, None] * miss[:, :, None] / bend[:, None, None])[rest]
    return trial
