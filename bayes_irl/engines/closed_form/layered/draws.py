"""Draws from the closed form, over the scales and any lapse rate."""

from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator

from bayes_irl.engines.closed_form.layered.approximate import (
    FEWEST_PAIRS,
    PAIRS_WORK,
    Approximation,
)
from bayes_irl.engines.closed_form.layered.gaussian import Precision
from bayes_irl.engines.closed_form.layered.lapses import Lapses
from bayes_irl.engines.closed_form.layered.scales import walk
from bayes_irl.linalg.tables import draws_ranked_as, tabulated

# The sweeps of the chain over the scales, and the cubed sizes of the systems that they may solve.
# A system too large for the fewest has scales that the log pins down, or that matter little.
FEWEST_SWEEPS, MOST_SWEEPS, SWEEPS_WORK, WARM_SWEEPS = 40, 250, 3e10, 5
BATCH = 100
# A coefficient that keeps this share of its prior's sd may well be skewed, and is followed out to
# so many of its own sds, at these many points on each side.
WIDE, REACH, STOPS = 0.1, 12.0, 9
# In nats: the most that the likelihood falls on a side that the data leave open.
OPEN = 2.0
# In nats: a depth below the peak that no draw reaches.
DEEPEST = 50.0


class Drawn(NamedTuple):
    """At temperature 1, with the draws last."""

    parts: np.ndarray
    scales: dict[str, np.ndarray]  # those that are learnt, and any "smooth_length" or "sharpness"
    lapse: np.ndarray | None = None  # where it is learnt

    def put(self, positions: np.ndarray, others: "Drawn") -> None:
        self.parts[:, positions] = others.parts
        for name, each in others.scales.items():
            self.scales[name][positions] = each
        if self.lapse is not None:
            self.lapse[positions] = others.lapse

    def take(self, positions: slice) -> "Drawn":
        scales = {name: each[positions] for name, each in self.scales.items()}
        lapse = None if self.lapse is None else self.lapse[positions]
        return Drawn(self.parts[:, positions], scales, lapse)


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """What the closed form knows beside its draws. Arrays are over the K joined coefficients."""

    mode: np.ndarray
    information: np.ndarray  # (K, K), with the residual integrated out
    open_ends: np.ndarray  # (2, K) whether each is unbounded below, and above
    converged: bool
    log_evidence: float  # at the central scales and lapse rate
    log_factor: float  # what integrating over those adds
    left_out: tuple[str, ...] = ()
    # (sources,) each one's mean variances.
    own: list[np.ndarray] = field(default_factory=list)
    # Whether some coordinates that the log says much about were taken one at a time.
    is_rough: bool = False
    sharpness: float | None = None  # the central one of any comparisons, where it is learnt


def draw(lapses: Lapses, count: int, stream: int = 0) -> tuple[Drawn, Diagnosis]:
    fit, latent = lapses.central, lapses.central.problem.latent
    rng = np.random.default_rng([fit.problem.seed, 43, stream])
    vectors, positions = _over_scales(fit, count, rng)
    open_ends = _reshape(fit, vectors, rng)
    scales = {}
    for number, profile in fit.profiles.items():
        shapes, scales[profile.source.scale.name] = profile.at(positions[number])
        if len(profile.source.shares) > 1 and latent.modes is not None:
            scales["smooth_length"] = latent.modes.lengths[shapes]
    rates = None if lapses.table is None else draws_ranked_as(lapses.table, np.zeros(count), rng)
    if rates is not None and len(lapses.rates):
        vectors += lapses.drift(rates)

    model, size = latent.model, latent.n_columns
    root = latent.prior.root.toarray() / fit.precision.sds[:size, None]
    left_out = ("lapse",) * (model.lapse is not None and not fit.problem.lapse)
    diagnosis = Diagnosis(
        latent.parts(fit.mode.vector)[:size],
        np.linalg.inv(fit.covariance) - root.T @ root,
        open_ends,
        fit.converged,
        fit.log_evidence,
        lapses.log_factor + fit.whole_evidence - fit.log_evidence,
        left_out + ("smooth",) * (model.smooth is not None and latent.modes is None),
        fit.own,
        fit.curvature.root is None
        and bool(np.max(fit.curvature.diagonal * fit.precision.sds**2, initial=0) > 1),
    )
    return Drawn(latent.parts(vectors), scales, rates), diagnosis


def _over_scales(
    fit: Approximation, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Vectors (coordinates, draws), and each draw's position in each profile."""
    latent, curvature, profiles = fit.problem.latent, fit.curvature, fit.profiles
    vectors, order = np.empty((len(latent), count)), rng.permutation(count)
    positions = {number: each.draw(count, rng) for number, each in profiles.items()}

    def fill(places: np.ndarray, mean: np.ndarray, precision: Precision) -> None:
        half = precision.deviations(rng.standard_normal((len(latent), (len(places) + 1) // 2)))
        vectors[:, places] = mean[:, None] + np.hstack([half, -half])[:, : len(places)]

    cost = len(profiles) * len(curvature.joint) ** 3
    sweeps = int(min(SWEEPS_WORK / cost, MOST_SWEEPS)) if cost else 0
    if sweeps < FEWEST_SWEEPS:
        for places in np.array_split(order, -(-count // BATCH)):
            fill(places, fit.point.vector, fit.precision)
        return vectors, positions
    chain = islice(walk(latent, curvature, fit.slope, fit.own, profiles, rng), WARM_SWEEPS, None)
    slope = fit.point.gradient + curvature.times(fit.point.vector)
    for places in np.array_split(order, min(sweeps, count // 2)):
        at, precision = next(chain)
        fill(places, precision.covariance_times(slope), precision)
        for number, position in at.items():
            positions[number][places] = position
    return vectors, positions


def _reshape(fit: Approximation, vectors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Give each wide coefficient the exact posterior along its line. Returns the open ends."""
    latent, sds = fit.problem.latent, fit.precision.sds
    size, centre = latent.n_columns, fit.point.vector
    rows, own = latent.coefficient_loading.toarray(), np.sqrt(np.diag(fit.covariance))
    open_ends, scores = np.zeros((2, size), bool), np.linspace(-1, 1, 2 * STOPS + 1)
    scores = REACH * scores * np.abs(scores)
    is_scaled = np.concatenate([term.group >= 0 for term in latent.model.columns])
    is_wide = (own > WIDE * np.linalg.norm(rows * sds, axis=1)) & ~is_scaled
    if latent.layers.work * FEWEST_PAIRS > PAIRS_WORK:
        return open_ends
    for index in np.flatnonzero(is_wide):
        line = fit.precision.covariance_times(rows[index]) / own[index]
        found = {score: _heights(fit, score * line) for score in scores}
        heights = np.array([each[0] for each in found.values()])
        is_open = heights[[0, -1]] > heights.max() - OPEN
        if is_open.sum() != 1:
            continue
        open_ends[:, index] = is_open
        for _ in range(STOPS):
            stops = np.sort(list(found))
            heights = np.array([found[score][1] for score in stops])
            heights = np.maximum(heights - heights.max(), -DEEPEST)
            # The wall needs the most stops.
            worst = np.argmax(np.abs(np.diff(np.exp(heights)) * np.diff(heights)) * np.diff(stops))
            middle = stops[worst : worst + 2].mean()
            found[middle] = _heights(fit, middle * line)
        curve = PchipInterpolator(stops, heights)
        now = rows[index] @ (vectors - centre[:, None]) / own[index]
        table = tabulated(curve, np.linspace(-REACH, REACH, 1_001))
        vectors += line[:, None] * (draws_ranked_as(table, now, rng) - now)
    return open_ends


def _heights(fit: Approximation, move: np.ndarray) -> tuple[float, float]:
    """The log posterior after a `move`: without the coefficients' prior, and with it."""
    vector, size = fit.point.vector + move, fit.problem.latent.n_columns
    point, costs = fit.problem.at(vector, near=fit.point.solved), (vector / fit.precision.sds) ** 2
    height = -np.inf if point is None else point.log_likelihood - costs[size:].sum() / 2
    return height, height - costs[:size].sum() / 2
