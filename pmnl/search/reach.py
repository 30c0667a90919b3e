"""How far quantities can go from some states, by the objective's quadratic model there."""

import numpy as np

from pmnl.search.problem import Problem, States
from pmnl.search.steps import quadratic_model, steering, without

_PLATEAU = 0.3  # added curvature, so that along a plateau the model promises only a few sizes


def reaches(
    problem: Problem,
    states: States,
    slopes: np.ndarray,
    levels: np.ndarray,
    held: np.ndarray | None = None,
) -> np.ndarray:
    """The rise of each quantity before the objective meets its level.

    `slopes` has shape (states, quantities, size), and `levels` broadcasts to the result.
    """
    sizes, gradients = problem.sizes(states.points), states.gradients
    hessians = steering(problem, states.hessians, (_PLATEAU * problem.restraint / sizes) ** 2)
    gradients = np.where(problem.pressed(states.points, gradients), 0.0, gradients)
    if held is not None:
        hessians, gradients, slopes = (
            without(hessians, held[None]),
            gradients * ~held,
            slopes * ~held,
        )
    model = quadratic_model(gradients, hessians, sizes)
    slopes = slopes * model.units[:, None]
    variances = ((slopes @ model.inverses) * slopes).sum(2)
    slack = np.maximum(2 * (levels - states.values[:, None]), 0.0)
    if problem.inner and problem.inner.scale is not None:  # the scale follows the residuals
        slack = problem.inner.observations * np.expm1(slack / problem.inner.observations)
    # The model's own minimum counts only where the model is sure of it, and it is not too deep.
    trusted = (
        model.convex
        & (model.decrements < 2 * np.max(levels - states.values.min(), initial=0.0) + 1)
    )[:, None]
    shifts = (slopes * model.steps[:, None]).sum(2) * trusted
    return shifts + np.sqrt((slack + model.decrements[:, None] * trusted) * variances)
