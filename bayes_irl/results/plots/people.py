"""How people differ: the spread of each coefficient, or the types."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from scipy.special import ndtr

from bayes_irl.data.argument_types import Labels
from bayes_irl.engines.findings import band_levels
from bayes_irl.engines.fit import FEW_DRAWS, Fit
from bayes_irl.engines.population import Population
from bayes_irl.linalg.floats import TINY
from bayes_irl.results.people import fit_with
from bayes_irl.results.plots import canvas
from bayes_irl.results.plots.canvas import BLUE, GREY, SKY, VERMILION, Panel
from bayes_irl.results.summaries import check_prob
from bayes_irl.spaces.survey import positions

MOST_FEATURES = 6
# The new people whose Gaussians make up a density, and the stretches that it is averaged over.
STRANGERS, STRETCHES, BINS = 100, 120, 30
REACH = 3.5  # in sds


def people_panels(fit: Fit, features: Labels | None = None, prob: float = 0.9) -> list[Panel]:
    check_prob(prob)
    fit = fit_with(fit, "spread")
    population, band = fit.population, fit.band("spread")
    assert population is not None
    # The spreads that lie most clearly above 0.
    shown = np.sort(np.argsort(-band.mean / (band.sd + TINY), kind="stable")[:MOST_FEATURES])
    if features is not None:
        shown = positions(features, population.features, "varying feature", "features")
    panels: list[Panel] = [partial(_draw_shares, fit, prob)] * (population.n_types > 1)
    own = fit.band("person_coefficients").mean.reshape(len(population.people), -1)
    for each in shown:
        if each in population.own_varying:
            panels.append(partial(_draw_density, fit, population, each, own[:, each], prob))
        else:
            panels.append(partial(_draw_types, fit, population, each, prob))
    return panels


def _draw_shares(fit: Fit, prob: float, axes: Axes) -> None:
    band = fit.band("type_shares", prob)
    _draw_by_type(band.mean, band.quantiles, prob, axes)
    axes.set(xlabel="share of the people", title="The types' shares", xlim=(0, None))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    canvas.legend(axes)


def _draw_types(fit: Fit, population: Population, feature: int, prob: float, axes: Axes) -> None:
    mean, _, ends = fit.band("type_coefficients", prob)
    rows = slice(feature, None, len(population.features))
    _draw_by_type(mean[rows], ends[:, rows], prob, axes)
    overall = fit.band("coefficients").mean[population.moving[feature]]
    axes.axvline(overall, color=GREY, linewidth=0.8, linestyle="--", label="mean of all")
    _finish(population, feature, axes)


def _draw_by_type(mean: np.ndarray, ends: np.ndarray, prob: float, axes: Axes) -> None:
    places = np.arange(len(mean))
    axes.hlines(places, ends[0], ends[1], BLUE, lw=2)
    axes.plot(mean, places, "o", color=BLUE, ms=4.5, label=f"mean and {100 * prob:g}% band")
    canvas.name_rows(axes, list(places + 1), "type")


def _draw_density(
    fit: Fit, population: Population, feature: int, own: np.ndarray, prob: float, axes: Axes
) -> None:
    rng, unit = np.random.default_rng([fit.settings.seed, 40]), fit.model.temperature
    kept = slice(None, None, max(population.n_draws // FEW_DRAWS, 1))
    means, sds = (unit * each[kept, ..., feature] for each in population.strangers(STRANGERS, rng))
    # Doubt about the mean would smear the density, and pass for a spread. It gets its own band.
    overall, row = fit.band("coefficients", prob), population.moving[feature]
    types = population.draws("type_coefficients")[:, feature].T
    means += overall.mean[row] - unit * np.sum(population.shares * types, axis=1)[kept, None]
    reach = REACH * sds.mean()
    low, high = np.quantile(means, [0.01, 0.99]) + np.array([-reach, reach])
    edges = np.linspace(min(low, own.min()), max(high, own.max()), STRETCHES + 1)
    # Means over stretches, which stay finite where a spread is all but 0.
    below = ndtr((edges[:, None, None] - means) / sds[:, None]).mean(axis=2)
    density, places = np.diff(below, axis=0) / (edges[1] - edges[0]), (edges[1:] + edges[:-1]) / 2
    ends = np.quantile(density, band_levels(prob), axis=1)
    axes.plot(places, density.mean(axis=1), color=BLUE, linewidth=1.3, label="the population")
    axes.fill_between(places, *ends, color=SKY, lw=0, label=f"its {100 * prob:g}% band")
    bins = edges[:: STRETCHES // BINS]
    heights = np.histogram(own, bins, weights=population.weights, density=True)[0]
    axes.stairs(heights, bins, color=VERMILION, linewidth=1, label="each person's estimate")
    top = max(ends.max(), heights.max())
    errors = np.abs(overall.quantiles[:, [row]] - overall.mean[row])
    name = f"mean, {100 * prob:g}% band"
    axes.errorbar(overall.mean[row], -0.05 * top, xerr=errors, fmt="ko", ms=3.5, lw=1.3, label=name)
    axes.set(ylabel="density", ylim=(-0.1 * top, 1.03 * top), yticks=[])
    axes.locator_params(axis="x", nbins=6)
    _finish(population, feature, axes)


def _finish(population: Population, feature: int, axes: Axes) -> None:
    title = f"Coefficient of {canvas.literal(population.features[feature], 28)}"
    axes.set(xlabel="reward per unit of the feature", title=title)
    canvas.legend(axes)
