"""The summary of a fit."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pmnl.analysis.posterior import Posterior
from pmnl.analysis.profile import Profiled
from pmnl.analysis.targets import select
from pmnl.analysis.values import estimate_table
from pmnl.display import Summary
from pmnl.estimators.base import Draws, Estimate, Method, Optimum
from pmnl.fit.inference_data import power_scaling
from pmnl.likelihood.data_model import DataModel
from pmnl.likelihood.importance import Sampled

_MOST_PROFILED = 30  # free parameters; past this, a summary's profiles would keep users waiting
_MOST_MARGINAL_WORK = 200_000  # the same with random effects: observations × parameters²
_SENSITIVE = 0.05
_MOST_COLUMNS = 10
_STATUS = {
    "open": "the data set no limit on that side",
    "bound": "the end is a bound, not the data's",
    "prior": "the prior's edge sets the end, not the data",
    "failed": "the end could not be found",
}


def _estimates(estimate: Estimate, uncertainty: Profiled | Posterior, method: str) -> pd.DataFrame:
    model, constants = estimate.objective.dm.model, estimate.objective.constants
    table = estimate_table(model, uncertainty)
    targets = [target for target in select(model, None) if target.name not in constants]
    ends = uncertainty.intervals(targets, 0.95, method).reindex(table.index)
    fixed = model.fixed_effects
    hidden = (k for k, p in fixed.parameters.items() if p.redundant and not p.calculate_se)
    table = table.drop([weight for k in hidden for weight in fixed.element_names[fixed.spans[k]]])
    ends = ends.reindex(table.index)
    table["se"] = table["se"].where(ends["lower_status"].notna().to_numpy())
    table[["lower", "upper"]] = ends[["lower", "upper"]].astype(float)
    table["note"] = [
        "constant"
        if name in constants
        else ", ".join(
            f"{side} {s}" for side, s in (("lower", low), ("upper", high)) if s in _STATUS
        )
        for name, low, high in zip(
            table.index, ends["lower_status"], ends["upper_status"], strict=True
        )
    ]
    return table


def _sensitivity(draws: Draws) -> tuple[dict[str, pd.DataFrame], list[str]]:
    objective = draws.objective
    if not any(objective.fixed.is_smooth(name) for name in objective.coordinates.free_parameters):
        return {}, []
    table = power_scaling(objective.dm, draws)
    sensitive = ", ".join(table.index[table["prior"] > _SENSITIVE])
    notes = [f"Sensitive to the prior (over {_SENSITIVE}): {sensitive}."] if sensitive else []
    return {"Power-scaling sensitivity": table.round(3)}, notes


def optima(starts: pd.DataFrame) -> pd.DataFrame:
    """A row for each distinct optimum, with the number of `starts` that reached it."""
    groups = starts[starts["optimum"] > 0].drop(columns="problem").groupby("optimum")
    table = groups.first()
    table.insert(1, "starts", groups.size(), allow_duplicates=True)
    return table


def _search_verdict(starts: pd.DataFrame, value: float) -> list[str]:
    number = starts["optimum"]
    best, failed, others = (number == 1).sum(), (number == 0).sum(), max(0, number.max() - 1)
    if not best:
        return [f"None of the {len(starts):,} starts converged."]
    lines = [
        f"Of {len(starts):,} starts, {best:,} reached this optimum, {(number > 1).sum():,} reached "
        f"{others:,} worse, and {failed:,} failed."
        if others
        else f"Of {len(starts):,} starts, {best:,} reached this optimum and {failed:,} failed."
    ]
    if best == 1:
        lines.append("As only one did, a better optimum may have been missed. Use more starts.")
    if (least := starts["objective"].min()) < value - 0.01:
        lines.append(
            f"A search that did not converge got lower, to {least:.6g}. The likelihood may be "
            "unbounded, or have a better optimum there."
        )
    return lines


def summarise(
    method: Method,
    estimate: Estimate,
    uncertainty: Profiled | Posterior,
    criteria: dict[str, float],
) -> Summary:
    dm = estimate.objective.dm
    verdict = [
        f"NOT CONVERGED. {' '.join(estimate.problems)}" if estimate.problems else "Converged."
    ]
    facts: dict[str, Any] = {"observations": dm.nobs, **criteria}
    kind = uncertainty.interval_methods[0]
    tables: dict[str, pd.DataFrame] = {}
    notes = [f"No outcome uses {name}." for name in dm.model.unused]
    if isinstance(estimate, Optimum):
        size = len(estimate.point)
        slow = size > _MOST_PROFILED or (dm.effects and size**2 * dm.nobs > _MOST_MARGINAL_WORK)
        kind = "wald" if estimate.problems or slow else kind
        if estimate.kinked:
            notes.append("The optimum is at a kink, where standard errors are rough.")
        facts["iterations"] = estimate.iterations
        if estimate.starts is not None:
            verdict += _search_verdict(estimate.starts, estimate.value)
            tables["Distinct optima"] = optima(estimate.starts).iloc[:, :_MOST_COLUMNS]
    table = _estimates(estimate, uncertainty, kind)
    if isinstance(uncertainty, Profiled):
        unlimited = table.index[(table["lower"] == -np.inf) & (table["upper"] == np.inf)]
        verdict += uncertainty.findings(list(unlimited) if kind == "profile" else [])
        table = table.rename(columns={"se": "conditional se"}) if uncertainty.limits else table
    elif isinstance(estimate, Draws):
        chains, draws = estimate.natural.shape[:2]
        facts["draws"] = f"{chains} chains × {draws:,}" if chains > 1 else f"{draws:,}"
        facts |= estimate.settings
        rounded = estimate.diagnostics.round({"r_hat": 3, "ess_bulk": 0, "ess_tail": 0})
        table = table.rename(columns={"estimate": "mean", "se": "sd"}).join(rounded)
        if estimate.objective.coordinates.redundant.any() and len(rounded):
            notes.append("R-hat and effective sizes were judged on predictions, not on weights.")
        if not estimate.problems:
            tables, sensitive = _sensitivity(estimate)
            notes += sensitive
    remarks = table.pop("note").astype(str)
    if np.any(remarks != ""):
        table["note"] = remarks
    meanings = [f"{k}: {text}." for k, text in _STATUS.items() if remarks.str.contains(k).any()]
    caption = f"Estimates, with 95% {kind.replace('wald', 'Wald')} intervals"
    title = f"{method.name} fit of {dm.model.name}"
    return Summary(title, tuple(verdict), facts, {caption: table, **tables}, (*meanings, *notes))


def add_effects(
    summary: Summary,
    dm: DataModel,
    by_level: dict[str, pd.DataFrame],
    loglik: float,
    check: Sampled | None,
) -> Summary:
    """Add the groupings, the effects, and how well an approximation agrees with `check`."""
    assert dm.effects is not None
    rows = {
        name: {
            "levels": len(table),
            "sd of estimates": table["estimate"].std(),
            "mean conditional sd": table["sd"].mean(),
            "mean shrinkage": table["shrinkage"].mean(),
        }
        for name, table in by_level.items()
    }
    facts, verdict = summary.facts | dm.effects.facts(), summary.verdict
    if check is not None:
        facts["sampled loglik"] = f"{check.loglik:.3f} ± {check.se:.3f}"
        # Harmless errors add up over levels, so the allowance grows with their number.
        allowance = 0.5 + 0.02 * sum(group.grouping.count for group in dm.effects.groups)
        if abs(check.loglik - loglik) > allowance + 3 * check.se:
            verdict += (
                f"The approximation is poor: importance sampling puts the log-likelihood at "
                f"{check.loglik:.2f}, not {loglik:.2f}. Use quadrature with more nodes, "
                "GridQuadrature() if the effects have two modes, or MCMC().",
            )
        elif not check.se < allowance:
            verdict += ("Importance sampling is too noisy here to check the approximation.",)
    tables = summary.tables | {"Random effects": pd.DataFrame.from_dict(rows, orient="index")}
    return replace(summary, verdict=verdict, facts=facts, tables=tables)
