"""Fitted curves over the data, a panel for each individual."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pmnl.errors import check_choice, check_fraction
from pmnl.fit.compare import Fits, labelled
from pmnl.fit.fit import Fit
from pmnl.plots import canvas
from pmnl.plots.series import (
    Series,
    choose_individuals,
    choose_outcomes,
    curve_of,
    individual_title,
)

_BANDS = {"curve": "the curve", "observation": "a new observation"}
_OFF_THE_PANEL = 1e4  # times the largest finite end
_MOST_COLUMNS = 6  # individuals that fit across a page, so that each outcome has a row


def _draw_band(ax: Axes, at: np.ndarray, ends: np.ndarray, joined: bool, colour: str) -> None:
    """An open end runs off the panel, and leaves its limits alone."""
    limits, finite = ax.dataLim.frozen(), np.isfinite(ends)
    far = _OFF_THE_PANEL * np.abs(ends).max(where=finite, initial=1.0)
    drawn = np.clip(ends, -far, far)
    if joined:
        ax.fill_between(at, *drawn, color=colour, alpha=0.15, linewidth=0, gid="band")
    else:
        ax.vlines(at, *drawn, color=colour, alpha=0.4, gid="band")
    if np.isinf(ends).any():
        ax.dataLim.set(limits)
        ax.update_datalim(np.column_stack([np.tile(at, (2, 1))[finite], ends[finite]]))


def _draw_prediction(
    ax: Axes, at: np.ndarray, band: pd.DataFrame, joined: bool, banded: bool, style: dict[str, Any]
) -> Any:
    colour = style["color"]
    if banded:
        _draw_band(ax, at, band[["lower", "upper"]].to_numpy().T, joined, colour)
    if not joined:
        marks: dict[str, Any] = {
            "marker": "_",
            "markersize": 8,
            "markeredgewidth": 1.7,
            "linestyle": "none",
        }
        return ax.plot(at, band["estimate"].to_numpy(), color=colour, gid="curve", **marks)[0]
    return ax.plot(at, band["estimate"].to_numpy(), gid="curve", **style)[0]


def _draw_population(ax: Axes, fit: Fit, series: Series, rows: np.ndarray, colour: str) -> Any:
    frame, at, joined = series.design(rows, "population")
    curve = curve_of(fit, frame, series.name, "population")
    style: dict[str, Any] = {"linestyle": ":"} if joined else {"linestyle": "none", "marker": "x"}
    return ax.plot(at, curve, color=colour, linewidth=1.3, ms=4, gid="population", **style)[0]


def _panels(
    fit: Fit, series: Series, individuals: list, interval: str | None, probability: float
) -> Iterator[tuple | None]:
    """For each individual that has rows: the series, those rows, the curve's positions, whether a
    line may join them, and its band. One search serves the bands of all."""
    each = [series.rows_of(individual) for individual in individuals]
    designs = [series.design(rows) for rows in each if len(rows)]
    frame = pd.concat([design[0] for design in designs]) if designs else None
    if frame is not None and interval is None:
        bands = pd.DataFrame({"estimate": curve_of(fit, frame, series.name)})
    elif frame is not None:
        bands = fit.predict(
            frame, interval or "curve", outcome=series.name, probability=probability
        )
    for rows in each:
        if not len(rows):
            yield None
            continue
        _, at, joined = designs.pop(0)
        yield series, rows, at, joined, bands[: len(at)]
        bands = bands[len(at) :]


def _share(axes: list[Axes], each: int, shared_x: bool, shared_y: bool) -> None:
    """Tie the panels' axes together. Each outcome has `each` panels, and its own units."""
    for k, ax in enumerate(axes):
        if shared_x and k:
            ax.sharex(axes[0])
        if shared_y and k % each:
            ax.sharey(axes[k - k % each])


def plot_fits(
    fits: Fits,
    *,
    outcome: str | Iterable[str] | None = None,
    individuals: Any = None,
    ncols: int | None = None,
    interval: str | None = "curve",
    probability: float = 0.95,
    x: Hashable | None = None,
    shared_x: bool = True,
    shared_y: bool = True,
    log_y: bool = False,
) -> Figure:
    """Draw fitted means and their bands over the data, with a panel for each individual.

    A curve is smooth where nothing but `x` varies within an individual. Otherwise, and for Markov
    outcomes and accumulated states, the fit is shown at the data's own rows. With random effects,
    the curve and band are the individual's, and the population's curve is dotted. Censored values
    are hollow triangles that point towards the truth. The figure is not pyplot's: save it with
    ``savefig``.

    Parameters
    ----------
    fits
        A fit, or a list or dict of fits to overlay.
    outcome
        Outcomes or named quantities; by default, every outcome. A quantity is drawn with no data.
    individuals
        Labels from the `primary_id` column. By default, the first that fill 24 panels.
    interval, probability
        The band, as in `Fit.predict`; None for no band.
    x
        The column along the horizontal axis: by default the time, or else the only numeric
        covariate, or else the rows in order.
    """
    check_choice("interval", interval, [*_BANDS, None])
    check_fraction("probability", probability)
    fits = labelled(fits)
    dms = [fit.dm for fit in fits.values()]
    outcomes, known = choose_outcomes(dms[0], outcome), choose_individuals(dms, individuals)
    most = max(1, canvas.USUAL_PANELS // max(1, len(outcomes)))
    shown = known[:most] if individuals is None else known
    if ncols is None and len(outcomes) > 1 and 1 < len(shown) <= _MOST_COLUMNS:
        ncols = len(shown)
    figure, axes = canvas.panels(len(outcomes) * len(shown), ncols)
    _share(axes, len(shown), shared_x, shared_y)
    first = {name: Series(dms[0], name, x) for name in outcomes}
    same_data = len({dm.fingerprint for dm in dms}) == 1
    curves: dict[str, Any] = {}
    marks: dict[str, Any] = {}
    for k, (title, fit) in enumerate(fits.items()):
        style = canvas.line_style(k)
        title = canvas.fit_title(title, fit.converged)
        each = {name: Series(fit.dm, name, first[name].x) for name in outcomes} if k else first
        panels = (
            panel
            for name in outcomes
            for panel in _panels(fit, each[name], shown, interval, probability)
        )
        for ax, panel in zip(axes, panels, strict=True):
            if panel is None:
                continue
            series, rows, at, joined, band = panel
            curves[title] = _draw_prediction(ax, at, band, joined, interval is not None, style)
            if fit.dm.effects is not None:
                population = "population" if len(fits) == 1 else f"{title}, population"
                curves[population] = _draw_population(ax, fit, series, rows, style["color"])
            if k == 0 or not same_data:
                colour = canvas.INK if same_data else style["color"]
                marks = series.draw(ax, rows, colour) | marks
    width = axes[0].get_gridspec().ncols  # type: ignore[union-attr]
    for k, (ax, (name, individual)) in enumerate(zip(axes, product(outcomes, shown), strict=True)):
        lowest, leftmost = k + width >= len(axes), k % width == 0 or k % len(shown) == 0
        x_label = first[name].x_label if lowest else None
        canvas.label(ax, individual_title(dms[0], individual), x_label, name if leftmost else None)
        if log_y:
            canvas.use_log(ax.yaxis)
        if first[name].x is None:
            ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        ax.tick_params(
            which="both", labelbottom=lowest or not shared_x, labelleft=leftmost or not shared_y
        )
    canvas.legend(figure, curves | {k: mark for k, mark in marks.items() if k not in curves})
    notes = [f"Bands: {100 * probability:g}% for {_BANDS[interval]}."] if interval else []
    if len(shown) < len(known):
        notes.append(f"The first {len(shown)} of {len(known):,} individuals.")
    canvas.footnote(figure, *notes)
    return figure
