"""Points where the likelihood is high only because an SD has collapsed onto a few values."""

import numpy as np

from pmnl.backend.program import program
from pmnl.likelihood.objective import Objective

_FEW = 5  # distinct values, or a tenth of all if that is fewer
_TALL, _PEAK = (
    np.log(8.0),
    2.5,
)  # above the lower quartile of the rows' log-density; and near the highest
_ENDLESS = 50.0  # so far above it, no rows are really that precise
_ROWS = 20_000


@np.errstate(all="ignore")
def collapsed(objective: Objective, points: np.ndarray, settled: np.ndarray) -> np.ndarray:
    """With a mixture or hidden states, a spike can be a true maximum. In any other model, a settled
    search has found rows that really are precise."""
    found, position = np.zeros(len(points), bool), len(objective.dm.features)
    for term in objective.dm.terms:
        if term.outcome.discrete:
            continue
        is_mixed, (densities, rows) = term.outcome.is_mixture, term.densities()
        rows = rows[:_ROWS]
        data = {k: column[rows] for k, column in term.data.items()}
        function = program(objective.restate(densities))
        logs = np.fmax.reduce(function((len(points), len(rows)), points.T[..., None], data))
        peaks, few = logs.max(1), np.clip(len(rows) // 10, 2, _FEW)
        heights = np.where(settled & (not is_mixed), _ENDLESS, _TALL)
        for k in np.flatnonzero(peaks > np.quantile(logs, 0.25, axis=1) + heights):
            values = data[position][logs[k] > peaks[k] - _PEAK]
            found[k] |= len(np.unique(values)) <= few + (0 if is_mixed else points.shape[1])
    return found
