"""What the residual plots draw, for right and wrong models."""

import io

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from cases import fit as fit_of
from cases import line, straight_line
from diagnostic_cases import (
    MODELS,
    NASTY,
    at_truth,
    curve,
    design,
    drawn,
    fitted,
    paired,
    simulated,
)
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.text import Text
from mixed_cases import sd

import pmnl as nl
from pmnl.analysis.diagnostics import patterns

PLOTS = [
    nl.plot_residuals,
    nl.plot_residual_qq,
    nl.plot_residual_autocorrelation,
    nl.plot_observed_predicted,
    nl.plot_vpc,
    nl.plot_predictive_check,
]


def share_outside(ax):
    """Of a QQ panel's points."""
    (envelope,) = (c for c in ax.collections if c.get_gid() == "envelope")
    ends = pd.DataFrame(envelope.get_paths()[0].vertices).groupby(0)[1]
    observed = drawn(ax, "points")[1]
    return np.mean((observed < ends.min()) | (observed > ends.max()))


def spreads(ax):
    return (drawn(ax, "upper")[1] - drawn(ax, "lower")[1]) / 2


def test_a_right_model_stays_level_and_inside_the_envelope():
    axes = nl.plot_residuals(fitted("normal")).axes
    assert np.abs(spreads(axes[1]) - 1).max() < 3.5 / np.sqrt(240)
    assert share_outside(axes[2]) == 0
    np.testing.assert_allclose(
        drawn(axes[0], "points")[1], fitted("normal").residuals()["residual"]
    )


def test_proportional_noise_fans_out_under_a_constant_sd():
    frame = simulated(curve(lambda m, s: pm.Normal.dist(m, s * m / 10)), design())
    fit = nl.fit_model(paired(MODELS["normal"](), frame), nl.MLE())
    ax = nl.plot_residuals(fit).axes[1]
    mean = drawn(ax, "trend")[0]
    expected = mean / np.sqrt(np.mean(mean**2))
    np.testing.assert_allclose(spreads(ax), expected, rtol=3.5 / np.sqrt(240))
    assert spreads(ax)[-1] > 2 * spreads(ax)[0]
    assert nl.vpc(fit, random_seed=0).outside.sum() >= 4


def test_overdispersed_counts_leave_the_envelope_under_a_poisson():
    poisson = curve(lambda m, s: pm.Poisson.dist(m * s))
    fit = nl.fit_model(fitted("counts").dm.with_model(poisson), nl.MLE(), constants={"s": 1})
    assert share_outside(nl.plot_residual_qq(fit).axes[0]) > 0.5
    assert share_outside(nl.plot_residual_qq(fitted("counts")).axes[0]) == 0


@pytest.mark.parametrize("kind", ["effects", "HMM", "chain"])
def test_a_right_model_shows_no_trend_with_its_prediction(kind):
    points = drawn(nl.plot_residuals(fitted(kind)).axes[1], "points")
    assert abs(np.corrcoef(points)[0, 1]) < 3 / np.sqrt(points.shape[1])


def test_autocorrelation_is_within_individuals_and_in_time_order():
    frame = fitted("effects").dm.frame.sample(frac=1, random_state=0)
    fit = nl.fit_model(paired(MODELS["normal"](), frame), nl.MLE())
    scores = fit.residuals()["residual"].sort_index().to_numpy().reshape(120, 6)
    scores = (scores - scores.mean()) / scores.std()
    lags, found = drawn(nl.plot_residual_autocorrelation(fit).axes[0], "points")
    assert lags.tolist() == [1, 2, 3, 4, 5] and found.min() > 0.6
    np.testing.assert_allclose(
        found, [np.mean(scores[:, k:] * scores[:, :-k]) for k in range(1, 6)]
    )


@pytest.mark.parametrize("n", [10, 200, 3000])
def test_the_envelope_holds_whole_samples(n):
    samples = np.sort(np.random.default_rng(n).standard_normal((1500, n)))
    found = patterns.normal_quantiles(np.arange(n))
    samples = samples[:, found["observed"]]
    held = ((samples > found["lower"].to_numpy()) & (samples < found["upper"].to_numpy())).all(1)
    assert abs(held.mean() - 0.95) < 3 * np.sqrt(0.95 * 0.05 / 1500)


def test_observed_against_population_and_individual_predictions():
    fit = fitted("nonlinear effects")
    axes = nl.plot_observed_predicted(fit).axes
    for ax, level in zip(axes, ["population", "individual"], strict=True):
        expected = [fit.predict(level=level)["estimate"], fit.dm.frame["y"]]
        np.testing.assert_allclose(drawn(ax, "points"), expected)


def test_many_rows_are_thinned_but_keep_their_outlier():
    frame = straight_line(60_000)
    frame.loc[77, "y"] += 9
    axes = nl.plot_residuals(fit_of(line, frame)).axes
    for ax in axes[:3]:
        scores = drawn(ax, "points")[1]
        assert len(scores) <= 5000 and scores.max() > 12


@pytest.mark.parametrize("plot", PLOTS)
def test_plots_need_no_time_or_individuals_and_keep_text_plain(plot):
    model = nl.Model(lambda x, s: {NASTY: pm.Normal.dist(x, s)}, x=nl.Covariate("$a$"), s=sd())
    fit = at_truth(model, straight_line().rename(columns={"x": "$a$", "y": NASTY}))
    figure = plot(fit, outcome=NASTY)
    figure.savefig(io.BytesIO())
    own = [text for text in figure.findobj(Text) if "$" in text.get_text()]
    assert own and not any(text.get_parse_math() for text in own)
    assert not pyplot.get_fignums()
    with pytest.raises(nl.InputError, match="Expected"):
        plot([fit])


@pytest.mark.parametrize("kind", ["wide", "multivariate", "chain", "Censored", "HMM with effects"])
def test_every_plot_takes_every_kind_of_outcome(kind):
    for plot in PLOTS:
        assert all(ax.lines or ax.collections for ax in plot(fitted(kind)).axes)


@given(st.lists(st.integers(0, 30), min_size=1, max_size=80), st.integers(1, 12))
def test_bins_are_never_empty_and_never_split_ties(values, count):
    x = np.array(values, float)
    edges = patterns.equal_count_edges(x, count)
    assert len(edges) <= count + 1 and (edges[0], edges[-1]) == (x.min(), x.max())
    assert np.histogram(x, edges)[0].min() > 0 and not np.isin(edges[1:-1], x).any()
