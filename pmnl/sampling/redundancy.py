"""What to judge draws by. Redundant weights need not mix, so their predictions stand in."""

from collections.abc import Iterator

import numpy as np

from pmnl.backend.expressions import PARAMETER, inputs_of
from pmnl.backend.rows import row_function
from pmnl.likelihood.objective import Objective

_WATCHED_ROWS = 30


def _predictions(objective: Objective, natural: np.ndarray, weights: set[int]) -> Iterator[tuple]:
    """Names and draws of whichever means and log-likelihoods the weights affect, at some rows."""
    dm, generator = objective.dm, np.random.default_rng(0)
    for whole in dm.terms:
        if weights.isdisjoint(inputs_of(whole.expressions, PARAMETER)):
            continue
        term = whole.sample(min(1.0, _WATCHED_ROWS / len(whole.units)), generator)
        parts = {f"log-likelihood of {term.outcome.name}": term.pointwise(natural)}
        if means := term.outcome.mean():
            local = term.gather(np.moveaxis(natural, -1, 0)[..., None])
            values = row_function(means, len(local))(
                local, dm.columns(means, term.rows), len(term.rows)
            )
            parts |= {f"mean of {k}": v for k, v in zip(term.outcome.columns, values, strict=True)}
        for label, values in parts.items():
            for k, row in enumerate(term.units[:_WATCHED_ROWS]):
                yield f"{label} {dm.table.place(row)}", values[..., k]


def watched(objective: Objective, natural: np.ndarray) -> dict[str, np.ndarray]:
    """The draws on which to judge convergence, by name, given those of the natural elements.

    They are the free elements, except that redundant weights give way to their predictions.
    """
    coordinates, names = objective.coordinates, objective.fixed.element_names
    weights = set(coordinates.elements[coordinates.redundant].tolist())
    predicted = {
        name: draws
        for name, draws in (_predictions(objective, natural, weights) if weights else ())
        if np.isfinite(draws).all() and np.ptp(draws) > 0
    }
    free = (k for k, element in enumerate(coordinates.natural) if element.depends)
    return {names[k]: natural[..., k] for k in free if not (predicted and k in weights)} | predicted
