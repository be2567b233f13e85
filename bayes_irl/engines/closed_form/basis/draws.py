"""A fit as plain arrays: how it is made, and its values at any states."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.special import logsumexp

from bayes_irl.engines.closed_form.basis.least_squares import LeastSquares, Shaped
from bayes_irl.engines.closed_form.basis.mixture import Sample, draw_floor
from bayes_irl.engines.closed_form.basis.mode import Peak, blind_directions
from bayes_irl.engines.closed_form.basis.model import weight_function
from bayes_irl.engines.closed_form.basis.policy import SoftmaxPolicy, floored_logits
from bayes_irl.linalg.softmax import softmax
from bayes_irl.model.likelihoods import behaviour
from bayes_irl.model.model import Model
from bayes_irl.spaces.basis.columns import Basis
from bayes_irl.spaces.basis.design import evaluate
from bayes_irl.spaces.basis.resolution import TruncationError, draw_truncation_error
from bayes_irl.spaces.levels import lifetime

_FLOOR_DRAWS = 400
# Under a learnt discount the least squares is taken at this many of its values.
_DISCOUNTS = 5
# The log does not bound the reward's size if one this many times as large loses few nats: about
# as many as the fit gained from chance. The centred logits must typically be decisive, too.
_SHARPER, _FEW_NATS, _DECISIVE = 3.0, 8.0, 2.0


@dataclass(frozen=True)
class ContinuousDraws:
    """J draws at temperature 1, one chain after another. Functions are vectors of length p."""

    basis: Basis
    coefficients: np.ndarray  # (J, K), of all the column terms
    least_squares_coefficients: np.ndarray  # (J, K)
    residual_scale: np.ndarray  # (J, scales), as `Model.scales` lists them
    reward: np.ndarray  # (J, p)
    least_squares_reward: np.ndarray  # (J, p)
    q: np.ndarray  # (J, p)
    extrapolation: np.ndarray  # (J, A + 1): standard normals that say where each draw strays to
    floor: np.ndarray  # (400, p): how the reward still varies when the policy is known
    mode: np.ndarray  # (K,)
    mle: SoftmaxPolicy
    unidentified: np.ndarray  # (K,) whether the log is blind to a combination with this feature
    prior_distance: np.ndarray  # (K,): from the prior's mean to the posterior's, in prior sds
    prior_share: np.ndarray  # (K,): the posterior's variance over the prior's
    converged: bool
    chains: int = 1
    statistics: dict[str, np.ndarray] = field(default_factory=dict)  # NUTS's, (chains, draws)
    truncation: TruncationError | None = None  # files of format version 1 have none
    blind_within_noise: bool = False  # whether some blindness is only to within the dynamics' noise
    chances: dict[str, np.ndarray] = field(default_factory=dict)  # (J,) of each that is learnt
    left_out: tuple[str, ...] = ()  # those of the `chances` that all else takes as 0
    fixed_lapse: float = 0.0
    anchor: int | None = None
    is_unbounded: bool = False  # whether a much larger reward explains the choices as well
    # Older files lack these two.
    lengths: np.ndarray | None = None  # the posterior's chance of each of the basis's
    log_evidence: float | None = None

    @property
    def lapse(self) -> np.ndarray | float:
        """As the policy has it."""
        return 0.0 if "lapse" in self.left_out else self.chances.get("lapse", self.fixed_lapse)

    def take(self, rows: np.ndarray | list[int]) -> Self:
        """With only some draws of all but the least squares and the floor."""
        names = "coefficients", "residual_scale", "reward", "q", "extrapolation"
        drawn = {name: getattr(self, name)[rows] for name in names}
        chances = {name: each[rows] for name, each in self.chances.items()}
        error = self.truncation and self.truncation.take(rows)
        return replace(self, **drawn, truncation=error, chances=chances)

    def mean_reward(self) -> Self:
        """With the mean as the one draw of the reward. The errors of its draws cancel in it."""
        mean, still = self.reward.mean(axis=0, keepdims=True), 0 * self.extrapolation[:1]
        return replace(self, reward=mean, extrapolation=still, truncation=None)

    def values(self, name: str, states: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Draws (n, A, J) of a function at states (n, d) that have `features` (n, A, K).

        The potential is (n, J). Outside the logged region a draw strays from its extrapolation,
        for each standard deviation of distance, by as much as it varies inside.
        """
        function = "q" if name in ("potential", "policy", "advantage") else name
        vectors = getattr(self, function)
        values = evaluate(self.basis, vectors, states, features)
        kept = values[:, self.anchor].copy() if self.anchor is not None else None
        if len(outside := np.flatnonzero(gaps := self.basis.gap(states))):
            slopes = self._slopes(vectors[:, features.shape[2] :])
            values[outside] += gaps[outside, None, None] * slopes.T
        if self.truncation is not None and function in self.truncation.variances:
            values += self.truncation.values(function, self.basis, states)
        if name == "reward" and self.anchor is not None:
            values[:, self.anchor] = kept
        if name == "potential":
            return logsumexp(values, axis=1)
        if name == "advantage":
            return values - np.logaddexp.reduce(values, axis=1, keepdims=True)
        if name != "policy":
            return values
        available = np.ones(values.shape[:2], bool)
        return behaviour(softmax(floored_logits(values), available)[0], available, self.lapse)

    def _slopes(self, vectors: np.ndarray) -> np.ndarray:
        """(J, A) how fast each draw of a function on the basis strays outside the logged region."""
        varying = vectors.reshape(len(vectors), -1, self.basis.size)[..., 1:]
        shared = varying.mean(axis=1, keepdims=True)
        extrapolation = np.resize(self.extrapolation, (len(vectors), self.extrapolation.shape[1]))
        slopes = np.linalg.norm(shared, axis=2) * extrapolation[:, :1]
        return slopes + np.linalg.norm(varying - shared, axis=2) * extrapolation[:, 1:]


def finish_draws(
    peak: Peak,
    sample: Sample,
    mle: SoftmaxPolicy,
    source: Model,
    left_out: dict[str, np.ndarray],
    log_evidence: float,
    rng: np.random.Generator,
    statistics: dict[str, np.ndarray] | None = None,
) -> ContinuousDraws:
    """Add the least-squares reward, the floor and what the basis leaves out to either engine's.

    `left_out` holds draws of any chance that the fit took as 0.
    """
    model, statistics = peak.linear.model, statistics or {}
    design, count = model.design, model.design.n_features
    blind, prior = blind_directions(peak), model.priors.coefficients
    to_blind = model.priors.coefficient_precision @ blind
    shaped, undisturbed, maybe_shaping = _least_squares(
        peak, sample, source, (blind, to_blind), rng
    )

    # Where the log is blind, the prior's draws replace the fit's. They only add shaping.
    def unlearnt(coefficients: np.ndarray) -> np.ndarray:
        fresh = rng.standard_normal((len(coefficients), blind.shape[1]))
        return (fresh - (coefficients - prior.mean) @ to_blind) @ blind.T

    change = unlearnt(sample.coefficients)
    reward_change = np.pad(change, [(0, 0), (0, design.size - count)])
    value_change = design.spread_over_actions(reward_change @ peak.linear.slope.T)
    sharp = draw_floor(peak, _FLOOR_DRAWS, rng)
    floor = design.unlevelled(sharp.reward, sharp.coefficients)
    floor[:, :count] += unlearnt(floor[:, :count] + prior.mean)
    coefficients, mode = sample.coefficients + change, peak.weighed.mean.coefficients[0]
    widths = np.linalg.norm(prior.covariance_root(), axis=1)
    # A feature that only may be shaping leaves the least-squares reward as open as its coefficient.
    shaped_change = unlearnt(shaped.coefficients)
    shaped.reward[:, :count] += shaped_change @ maybe_shaping
    functions = {
        "reward": sample.reward + reward_change,
        "least_squares_reward": shaped.reward,
        "q": sample.q + value_change,
    }
    # The errors that the least squares adds to its draws are rough, but the truth is no rougher.
    truncation = draw_truncation_error(
        design, functions | {"least_squares_reward": undisturbed}, rng
    )
    discounts = np.reshape(sample.chances.get("discount", model.dynamics.discount), (-1, 1))
    on_constants = {
        "reward": coefficients,
        "least_squares_reward": shaped.coefficients + shaped_change @ maybe_shaping,
        "q": lifetime(coefficients, discounts),
    }
    functions = {name: design.unlevelled(functions[name], on_constants[name]) for name in functions}
    return ContinuousDraws(
        basis=design.basis,
        coefficients=coefficients,
        least_squares_coefficients=shaped.coefficients + shaped_change,
        residual_scale=sample.scales,
        **functions,
        extrapolation=rng.standard_normal((len(coefficients), design.n_actions + 1)),
        floor=floor,
        mode=mode - (mode - prior.mean) @ to_blind @ blind.T,
        mle=mle,
        unidentified=np.sum(blind**2, axis=1) > coefficients.var(axis=0) / 2,
        prior_distance=np.abs(coefficients.mean(axis=0) - prior.mean) / widths,
        prior_share=coefficients.var(axis=0) / widths**2,
        converged=peak.converged,
        chains=len(statistics["diverging"]) if statistics else 1,
        statistics=statistics,
        truncation=truncation,
        blind_within_noise=bool(maybe_shaping.any()),
        chances=sample.chances | left_out,
        left_out=tuple(left_out),
        fixed_lapse=(source.lapse and source.lapse.fixed) or 0.0,
        anchor=design.anchor,
        is_unbounded=_is_unbounded(peak, (sample.chances | left_out).get("lapse")),
        lengths=np.bincount(
            [each.length for each in peak.weighed.scales],
            peak.weighed.weights,
            len(design.basis.lengths),
        ),
        log_evidence=float(log_evidence),
    )


def _least_squares(
    peak: Peak,
    sample: Sample,
    source: Model,
    blind: tuple[np.ndarray, np.ndarray],
    rng: np.random.Generator,
) -> tuple[Shaped, np.ndarray, np.ndarray]:
    """Its draws, their rewards without the least squares' own errors, and its `maybe_shaping`."""
    model, expansion, weights = peak.linear.model, peak.linear.expansion, weight_function(source)
    potential, count = expansion.value_slope @ peak.q + expansion.value_offset, len(sample.q)
    groups = [(np.arange(count), model.dynamics)]
    if (discounts := sample.chances.get("discount")) is not None:
        parts = np.array_split(discounts.argsort(), min(_DISCOUNTS, count))
        groups = [
            (rows, replace(model.dynamics, discount=discounts[rows].mean())) for rows in parts
        ]
    found = []
    for rows, dynamics in groups:
        project = LeastSquares(model.design, dynamics, peak.q, weights, blind=blind)
        reward, error = sample.reward[rows], sample.error[rows]
        found.append((*project.draws(reward, error, potential, rng), project(reward).reward))
    order = np.concatenate([rows for rows, _ in groups]).argsort()
    *shaped, undisturbed = (np.vstack(each)[order] for each in zip(*found, strict=True))
    return Shaped(*shaped), undisturbed, project.maybe_shaping


def _is_unbounded(peak: Peak, lapses: np.ndarray | None) -> bool:
    """Whether the choices that were meant are all but certain, and might as well be more so."""
    likelihood = peak.linear.model.likelihood
    if likelihood.design.typical_change(peak.q) < _DECISIVE:
        return False
    rates = np.quantile(likelihood.lapse if lapses is None else lapses, [0.01, 0.5, 0.99])
    sharper = likelihood.at_lapses(_SHARPER * peak.q, rates).max()
    return bool(sharper > peak.linear.expansion.log_likelihood - _FEW_NATS)
