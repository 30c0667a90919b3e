"""Several fits to the same data, side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pmnl.analysis.values import estimate_table
from pmnl.display import Summarised, Summary
from pmnl.errors import InputError
from pmnl.fit.fit import Fit

Fits = Fit | Mapping[str, Fit] | Sequence[Fit]


def labelled(fits: Fits) -> dict[str, Fit]:
    """Key fits by the caller's labels, or else by their methods."""
    entries = (
        list(fits.values())
        if isinstance(fits, Mapping)
        else fits
        if isinstance(fits, Sequence)
        else [fits]
    )
    if not entries or not all(isinstance(fit, Fit) for fit in entries):
        raise InputError('Expected a Fit, a list of them, or a dict such as {"MLE": fit}.')
    labels = (
        list(map(str, fits))
        if isinstance(fits, Mapping)
        else [type(f.method).__name__ for f in entries]
    )
    if len(set(labels)) < len(labels):
        labels = [f"{label} {k}" for k, label in enumerate(labels, 1)]
    return dict(zip(labels, entries, strict=True))


@dataclass(frozen=True, repr=False)
class Comparison(Summarised):
    """What `compare` returns.

    Attributes
    ----------
    table
        A row for each element, and columns ``label`` and ``label se`` for each fit.
    fits
        A row for each fit. Only maxima of the likelihood have an AIC, and they are ranked
        only if they share one approximation.
    moved
        For each fit with priors, the elements that lie more than one standard error from the
        maximum of the same model's likelihood, or that the likelihood does not determine.
    """

    table: pd.DataFrame
    fits: pd.DataFrame
    moved: dict[str, list[str]]

    def summary(self) -> Summary:
        failed = self.fits.index[~self.fits["converged"]]
        verdict = [f"{label} has NOT CONVERGED." for label in failed]
        verdict += [
            f"Under {label}, the prior moves {', '.join(names)} by more than one standard error."
            for label, names in self.moved.items()
            if names
        ]
        tables = {"Estimates": self.table, "Fits": self.fits}
        return Summary("Comparison of fits", tuple(verdict), tables=tables)


def _likelihood(fit: Fit) -> tuple:
    return frozenset(term.expressions for term in fit.dm.terms), fit.estimate.objective.constants


def compare(fits: Fits) -> Comparison:
    """Tabulate estimates and criteria, and flag the parameters that a prior moves."""
    fits = labelled(fits)
    first, *others = fits
    for label in others:
        if fits[label].dm.fingerprint != fits[first].dm.fingerprint:
            raise InputError(
                f"{first!r} and {label!r} are fits to different data, or one treats as discrete "
                "what the other treats as continuous, so they cannot be compared."
            )
    tables = {label: estimate_table(fit.dm.model, fit.uncertainty) for label, fit in fits.items()}
    maxima = [k for k, fit in fits.items() if fit.converged and not np.isnan(fit.aic)]
    moved = {}
    for label, fit in fits.items():
        base = next((k for k in maxima if _likelihood(fits[k]) == _likelihood(fit)), None)
        if fit.estimate.objective.priors and base is not None:
            reference = tables[base].reindex(tables[label].index)
            shift = (tables[label]["estimate"] - reference["estimate"]).abs()
            moved[label] = list(shift.index[(shift > reference["se"]) | np.isinf(reference["se"])])
    columns = [t.set_axis([label, f"{label} se"], axis=1) for label, t in tables.items()]
    table = pd.concat(columns, axis=1)
    if any(moved.values()):
        table["moved by prior"] = [
            ", ".join(k for k in moved if name in moved[k]) for name in table.index
        ]
    rows = [{"converged": fit.converged, **fit.criteria()} for fit in fits.values()]
    criteria = pd.DataFrame(rows, index=list(fits))
    approximations = {k: fit.estimate.objective.approximation for k, fit in fits.items()}
    if any(approximations.values()):
        criteria["approximation"] = [approximations[label] or "" for label in fits]
    if len(maxima) > 1 and len({approximations[k] for k in maxima} - {None}) < 2:
        criteria["ΔAIC"] = criteria["AIC"][maxima] - criteria["AIC"][maxima].min()
    return Comparison(table, criteria, moved)
