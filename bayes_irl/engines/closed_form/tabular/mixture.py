"""The closed form's result: a mixture of Gaussians, with exact moments and draws on demand."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from bayes_irl.engines.closed_form.people.pooled import Correction
from bayes_irl.engines.closed_form.tabular.common_draws import CommonDraws
from bayes_irl.engines.closed_form.tabular.consistency import make_consistent, stays_gaussian
from bayes_irl.engines.closed_form.tabular.linearised import (
    Linearised,
    Noise,
    WithResidual,
    linearise,
)
from bayes_irl.engines.closed_form.tabular.model import MOST_EXACT_STATES, Draws, TabularModel
from bayes_irl.engines.closed_form.tabular.profile import Shape
from bayes_irl.engines.closed_form.tabular.resampling import LinearDraws, needs_resampling, resample
from bayes_irl.engines.closed_form.tabular.scales import ScalePosterior
from bayes_irl.engines.closed_form.tabular.unchosen import Unchosen, wide_open
from bayes_irl.engines.closed_form.tabular.unknowns import Point, Response
from bayes_irl.linalg.quantiles import Marginals
from bayes_irl.linalg.softmax import average, log_softmax
from bayes_irl.linalg.tables import draws_ranked_as, table_marginals
from bayes_irl.linalg.threads import in_parallel

BATCH_VALUES = 400_000
# Of a Gaussian's variance: this much moves a band by 0.05 sd at most, up to a skewness of 3.
HIDDEN = 0.15


class Component(NamedTuple):
    """The Gaussian at one value of the scales. It holds what it takes to linearise again."""

    scales: np.ndarray
    policy: np.ndarray
    dynamics_variance: np.ndarray
    coefficients: np.ndarray
    coefficient_root: np.ndarray
    coordinates: np.ndarray
    log_policy: np.ndarray
    score: np.ndarray
    error_gradient: np.ndarray
    reward: np.ndarray
    spreads: np.ndarray | None = None  # of the categories
    smooth: np.ndarray | None = None  # the sds of the smooth term's modes
    lapse: float = 0.0
    meant: np.ndarray | None = None
    discount: float | None = None  # if it is learnt
    # How many times larger the noise's scales are here than at the chances' medians.
    stretch: np.ndarray | float = 1.0

    @property
    def point(self) -> Point:
        return Point(
            self.coefficients, self.coordinates, self.log_policy, self.score, self.error_gradient
        )

    def model_in(self, model: TabularModel) -> TabularModel:
        """The mixture's `model`, at this component's own values."""
        there = model.at(self.spreads, self.smooth)
        return there.moved(lapse=self.lapse, meant=self.meant, discount=self.discount)

    def linearised(self, model: TabularModel) -> Linearised:
        linear = linearise(self.model_in(model), self.policy, self.scales, self.dynamics_variance)
        linear.coefficient_root = self.coefficient_root  # propagation widens it
        return linear


def batch_sizes(model: TabularModel, draws: int) -> list[int]:
    """Batches that fit a processor's cache, yet share the cost of a sparse solve."""
    size = max(BATCH_VALUES // model.counts.size, 8)
    return [min(size, draws - start) for start in range(0, draws, size)]


def in_batches(model: TabularModel, positions: np.ndarray) -> list[np.ndarray]:
    return np.split(positions, np.cumsum(batch_sizes(model, len(positions)))[:-1])


@dataclass(frozen=True)
class Mixture:
    model: TabularModel
    components: tuple[Component, ...]
    weights: np.ndarray  # the components', as rows of equal action scale
    scales: ScalePosterior
    shape: Shape
    mode: np.ndarray
    information: np.ndarray  # the data's precision (K, K) about the coefficients
    converged: bool
    n_draws: int
    seed: int
    spread_density: np.ndarray | None = None  # the posterior of the column terms' log scales
    # Whether draws obey the Bellman equation. Formats 1 and 2 summarised the linear model's own.
    consistent: bool = True
    # Where people differ: from the components, which are the pooled fit, to the mean person.
    correction: Correction | None = None
    # The quantiles of any learnt "lapse", "discount", "smooth" scale and "smooth_length".
    tables: dict[str, np.ndarray] = field(default_factory=dict)
    # The log evidence over all values of the lapse and the discount, less that at their medians.
    log_factor: float = 0.0
    tilt: float = 0.0  # of the discount's prior, as `learn_chance` found it
    is_plainly_smooth: bool = False  # whether the fit without a smooth term plainly lacked one

    @property
    def approximation(self) -> "Mixture":
        """The closed form behind a result, whichever engine made it."""
        return self

    @property
    def is_gaussian(self) -> bool:
        """Whether nothing is skewed, so that each component's `policy` is its mean policy."""
        skewed = (wide_open(self.model, each.dynamics_variance).any() for each in self.components)
        return self.shape.is_gaussian and not any(skewed) and self.correction is None

    def has_gaussian(self, name: str) -> bool:
        """Whether a quantity is a mixture of Gaussians, whose bands need no draws."""
        names: tuple[str, ...] = "coefficients", "reward", "potential"
        if self.consistent:
            log_policy = self.average([each.log_policy for each in self.components])
            policy = self.average([each.policy for each in self.components])
            names = stays_gaussian(self.model, log_policy, policy, np.sqrt(self.scales.moment(2)))
        if self.correction is not None and not (name == "reward" and self._hides_correction):
            return False
        return name in names and self.shape.is_gaussian

    @cached_property
    def correction_of_reward(self) -> tuple[np.ndarray, np.ndarray]:
        """What people add to the reward's mean and variance (S, A)."""
        model, correction = self.model, self.correction
        if correction is None:
            return np.zeros(model.counts.shape), np.zeros(model.counts.shape)
        columns = (
            correction.rewards.reshape(*model.counts.shape, -1) * model.process.loading[..., None]
        )
        columns = model.restored("reward", columns, correction.coefficients)
        spread = np.tensordot(columns, np.atleast_2d(np.cov(correction.weights)), 1)
        return columns @ correction.weights.mean(axis=1), np.einsum("sak,sak->sa", spread, columns)

    @cached_property
    def _hides_correction(self) -> bool:
        """Whether draws are dear, and the noise in each reward far outweighs what people add."""
        if self.model.process.n_states <= MOST_EXACT_STATES or self.n_draws < 2:
            return False
        state, action = self.scales.moment(2)
        noise = state + action / self.model.priors.weights
        return bool((self.correction_of_reward[1] <= HIDDEN * noise).all())

    @property
    def heaviest(self) -> Component:
        return self.components[int(np.argmax(self.weights))]

    @property
    def dynamics_variance(self) -> np.ndarray:
        return self.average([each.dynamics_variance for each in self.components])

    @property
    def error_gradient(self) -> np.ndarray:
        return self.average([each.error_gradient for each in self.components])

    def average(self, values: list[np.ndarray]) -> np.ndarray:
        """The weighted mean of one array for each component."""
        return np.tensordot(self.weights.ravel(), np.array(values), 1)

    @cached_property
    def _labels(self) -> tuple[np.ndarray, np.ndarray]:
        """Each draw's component, and its scales from the matching stretch of their posterior."""
        levels = np.random.default_rng([self.seed, 1]).random((2, self.n_draws))
        row_weights = self.weights.sum(axis=1)
        rows = np.searchsorted(np.cumsum(row_weights)[:-1], levels[1])
        within = np.cumsum(self.weights / row_weights[:, None], axis=1)[rows, :-1]
        columns = (levels[0][:, None] > within).sum(axis=1)
        return rows * self.weights.shape[1] + columns, levels

    @cached_property
    def scale_draws(self) -> np.ndarray:
        """The residual's, as `Model.scales` lists them."""
        levels, spreads = self._labels[1], self.model.priors.spreads
        stretches = np.array([np.broadcast_to(each.stretch, 2) for each in self.components])
        noise = self.scales.draw(levels) * stretches[self._labels[0]].T
        drawn = dict(zip(("state", "action"), noise, strict=True))
        if "smooth" in self.tables:
            drawn["smooth"] = self.table_draws("smooth")
        if spreads is not None and self.spread_density is not None:
            # A draw's component is at one of the spreads' nodes, whose stretch it must lie in.
            values = spreads.quantile(self.spread_density, ndtri(self._spread_levels()))
            drawn |= {prior.name: each for prior, each in zip(spreads.priors, values, strict=True)}
        scales = self.model.source.scales
        return np.array(
            [drawn.get(each.name, np.full(self.n_draws, each.fixed)) for each in scales]
        )

    def table_draws(self, name: str) -> np.ndarray:
        """Of one of the `tables`, ranked as the draws' components are."""
        own = [getattr(each, name.removesuffix("_length")) for each in self.components]
        keys = np.array([0 if each is None else np.linalg.norm(each) for each in own])
        rng = np.random.default_rng([self.seed, 10, *name.encode()])
        return draws_ranked_as(self.tables[name], keys[self._labels[0]], rng)

    def scale_marginals(self, levels: np.ndarray) -> Marginals | None:
        """Those of `scale_draws`, where they need no draws."""
        scales, names = self.scales, [each.name for each in self.model.source.scales[2:]]
        if set(names) - set(self.tables) or any(np.ndim(each.stretch) for each in self.components):
            return None
        quantiles = np.stack([scales.quantile(axis, levels) for axis in (0, 1)], axis=1)
        rows = [table_marginals(self.tables[name], levels) for name in names]
        parts = zip((scales.moment(1), scales.sd(), quantiles), *rows, strict=True)
        return Marginals(*(np.concatenate(each, axis=-1) for each in parts))

    def _spread_levels(self) -> np.ndarray:
        """Uniform levels for the spreads, ranked as the spreads of the draws' components are."""
        sizes = np.array(
            [0 if each.spreads is None else each.spreads[0] for each in self.components]
        )
        ties = np.random.default_rng([self.seed, 9]).random(self.n_draws)
        return (np.lexsort([ties, sizes[self._labels[0]]]).argsort() + 0.5) / self.n_draws

    @cached_property
    def coefficient_draws(self) -> np.ndarray:
        draws = np.random.default_rng([self.seed, 2]).standard_normal(
            (len(self.mode), self.n_draws)
        )
        roots = [component.coefficient_root for component in self.components]
        typical = self.average([root @ root.T for root in roots])
        for index, component in enumerate(self.components):
            chosen = self._labels[0] == index
            deviations = self.shape.deviations(
                component.coefficient_root, draws[:, chosen], typical
            )
            draws[:, chosen] = component.coefficients[:, None] + deviations
        if self.correction is not None:
            draws += self.correction.coefficients @ self.correction.at(np.arange(self.n_draws))
        return draws

    def batches(self) -> Iterator[tuple[np.ndarray, Draws]]:
        """The draws, a few at a time, each batch with its positions among all the draws."""
        return iter(self._kept_batches) if self._is_resampled else self._batches()

    @cached_property
    def _is_resampled(self) -> bool:
        is_pooled = self.consistent and self.correction is None
        return is_pooled and needs_resampling(self.model) and not self.has_gaussian("reward")

    def _corrections(self, linear: Linearised) -> LinearDraws:
        """The `correction`'s columns, with the potential that the two parts leave."""
        assert self.correction is not None
        process, policy = linear.process, self.heaviest.policy
        reward, logits = (
            each.reshape(*policy.shape, -1) * process.available[..., None]
            for each in (self.correction.rewards, self.correction.logits)
        )
        values = process.policy_system(policy).solve(average(policy, reward - logits))
        return LinearDraws(reward, logits, values)

    @cached_property
    def _kept_batches(self) -> list[tuple[np.ndarray, Draws]]:
        return list(self._batches())

    def _batches(self) -> Iterator[tuple[np.ndarray, Draws]]:
        for index, component in enumerate(self.components):
            positions = np.flatnonzero(self._labels[0] == index)
            if len(positions) == 0:
                continue
            linear = component.linearised(self.model)
            rng = np.random.default_rng([self.seed, 3, index])
            unchosen = self._unchosen(component, linear)
            corrections = self.correction and self._corrections(linear)
            # The noise keeps to one stream, however many threads there are.
            tasks = ((x, _noise(linear, len(x), rng)) for x in in_batches(self.model, positions))
            draw = partial(self._draw, component, linear, unchosen, corrections, rng)
            yield from (
                map(draw, tasks) if self._is_resampled else in_parallel(draw, tasks, primes=True)
            )

    def _unchosen(self, component: Component, linear: Linearised) -> Unchosen | None:
        if not wide_open(linear.model, component.dynamics_variance).any():
            return None
        common = CommonDraws.draw(self.model, self.seed)._replace(projector=self.shape.projector)
        assert isinstance(linear, WithResidual) and common.noise is not None
        deviations = common.vary_coefficients(linear, linear.perturb(common.noise))
        unchosen = Unchosen.of(linear, component.point, common, deviations.shift)
        return unchosen and unchosen.for_draws(linear, component.point)

    def _draw(
        self,
        component: Component,
        linear: Linearised,
        unchosen: Unchosen | None,
        corrections: LinearDraws | None,
        rng: np.random.Generator,
        task: tuple[np.ndarray, Noise | None],
    ) -> tuple[np.ndarray, Draws]:
        """Only resampling uses the `rng`."""
        model, process, (positions, first_noise) = linear.model, linear.process, task
        coefficients = self.coefficient_draws[:, positions]
        change = coefficients - component.coefficients[:, None]
        if correction := self.correction:
            change -= correction.coefficients @ correction.at(positions)
        moved = Response(*(np.tensordot(part, change, 1) for part in linear.per_coefficient))

        def propose(noise: Noise | None) -> LinearDraws:
            reward, (coordinates, shift, dual) = model.explained(change), moved
            reward += component.reward[..., None]
            if isinstance(linear, WithResidual) and noise is not None:
                deviations = linear.perturb(noise, residual := linear.prior_residual(noise))
                coordinates, shift, dual = deviations.add(moved)
                reward += residual
                reward += linear.residual(dual, reported=True)
            logits = component.log_policy[..., None] + (unchosen.skew(shift) if unchosen else shift)
            return LinearDraws(reward, logits, component.coordinates[:, None] + coordinates)

        reward, logits, coordinates = drawn = propose(first_noise)
        if correction and corrections:
            for part, columns in zip(drawn, corrections, strict=True):
                part += np.tensordot(columns, correction.at(positions), 1)
        if model.known_log_policy is not None:
            log_policy = np.repeat(model.known_log_policy[..., None], len(positions), axis=2)
        elif self.consistent:
            reward, log_policy, coordinates = make_consistent(linear, reward, logits, coordinates)
        else:
            log_policy = log_softmax(logits, process.available)
        scales = self.scale_draws[:, positions]
        lapse, discount = (
            np.full(len(positions), each) if each else None
            for each in (model.lapse, model.discount)
        )
        potential = process.basis @ coordinates
        draws = Draws(coefficients, scales, reward, log_policy, potential, lapse, discount)
        if self._is_resampled and unchosen is None:
            resample(
                linear,
                component.point,
                lambda: propose(_noise(linear, len(positions), rng)),
                draws,
                rng,
            )
        return positions, draws


def _noise(linear: Linearised, count: int, rng: np.random.Generator) -> Noise | None:
    return Noise.draw(linear.model, count, rng) if isinstance(linear, WithResidual) else None
