"""A model over listed states, as the arrays at temperature 1 that the sparse algebra works on.

That algebra eliminates the two noise terms state by state, and joins all the column terms.
"""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, cast

import numpy as np
from scipy import sparse

from bayes_irl.data.features import Features
from bayes_irl.engines.closed_form.spreads import Spreads, joined_prior
from bayes_irl.linalg.softmax import average
from bayes_irl.model.likelihoods import Multinomial
from bayes_irl.model.model import Model
from bayes_irl.model.priors import GaussianPrior, Scale
from bayes_irl.spaces.levels import Levels, typical_differences
from bayes_irl.spaces.tabular.estimation import DynamicsUncertainty
from bayes_irl.spaces.tabular.modes import Modes
from bayes_irl.spaces.tabular.process import Process
from bayes_irl.spaces.tabular.space import TabularSpace

# In temperatures, for each step of the horizon: the sd of a potential that has no prior of its own.
VAST = 1e8
# The horizon that stands for episodes without a discount.
ENDLESS_HORIZON = 1e6
# What must be worked out again when a field of the model moves. The rest is costly, and is kept.
FOLLOWERS = {
    "spreads": "priors",
    "lapse": "likelihood",
    "discount": "space process levels priors potential_root potential_precision _live_basis",
}

# Up to here, solving once for each state costs about as much as solving for each draw.
MOST_EXACT_STATES = 1_500


class Smooth(NamedTuple):
    """The smooth term, with its modes' weights at the prior standard deviations `sds` (M,)."""

    modes: Modes
    loading: np.ndarray  # (S, A) 1 at the pairs that have the term
    sds: np.ndarray

    def reward(self, weights: np.ndarray) -> np.ndarray:
        """From (M, ...) to (S, A, ...)."""
        return np.einsum("sa,s...->sa...", self.loading, self.modes.vectors @ weights)

    def read(self, dual: np.ndarray) -> np.ndarray:
        """The transpose of `reward`."""
        return self.modes.vectors.T @ average(self.loading, dual)

    def residual(self, dual: np.ndarray) -> np.ndarray:
        return self.reward((self.sds**2 * self.read(dual).T).T)


@dataclass(frozen=True)
class TabularPriors:
    coefficients: GaussianPrior  # of all the column terms, given their `spreads`
    spreads: Spreads | None
    potential: GaussianPrior
    scales: tuple[Scale, ...]  # of the noise terms: by state, and by pair
    weights: np.ndarray  # endless at an anchor
    has_residual: bool  # of those two terms, or a smooth one

    @property
    def learnt(self) -> np.ndarray:
        return np.array([scale.is_learnt for scale in self.scales])

    @property
    def learnt_axes(self) -> list[int]:
        return np.flatnonzero(self.learnt).tolist()


@dataclass(frozen=True, eq=False)
class TabularModel:
    """The `source` model, with the learnt scales of its column terms at the values `spreads`.

    So too its `lapse`, any learnt `discount`, and any `smooth` term that has been brought in.

    With `centring`, the engines work on the `centred` features, and their rewards and potentials
    lack the features' constants until `restored` adds them.
    """

    source: Model
    centring: bool
    spreads: np.ndarray | None = None
    offset: np.ndarray | float = 0.0  # (S, A) a known part of the reward, for unlike people
    lapse: float = 0.0
    meant: np.ndarray | None = None  # (S, A) the mean share of a pair's choices that are no lapse
    discount: float | None = None
    smooth: Smooth | None = None

    @classmethod
    def of(cls, model: Model) -> Self:
        # A constant moves the potential, so under a prior on that it is no longer idle.
        return cls(model, centring=model.potential_prior is None)

    def moved(self, **changes: object) -> Self:
        """With other values of some fields."""
        other = copy(self)
        for name, value in changes.items():
            if value is not getattr(self, name):
                vars(other)[name] = value
                for follower in FOLLOWERS.get(name, "").split():
                    vars(other).pop(follower, None)
        return other

    def prepared(self) -> Self:
        """With what all its copies would each work out."""
        for name in ("differences", "centred", "potential_precision", "visits", "likelihood"):
            getattr(self, name)
        return self

    def at(self, spreads: np.ndarray | None, smooth: np.ndarray | None = None) -> Self:
        """At other values of its column terms' scales and its modes' sds. None keeps them."""
        model = self if spreads is None else self.moved(spreads=spreads)
        if smooth is None or self.smooth is None:
            return model
        return model.moved(smooth=self.smooth._replace(sds=smooth))

    def afresh(self, offset: np.ndarray) -> Self:
        """With other offsets, under which what was brought in may no longer be needed."""
        return self.moved(offset=offset, lapse=0.0, meant=None, smooth=None)

    @cached_property
    def space(self) -> TabularSpace:
        space = cast(TabularSpace, self.source.task.space)
        return space if self.discount is None else space.replace(discount=self.discount)

    @cached_property
    def process(self) -> Process:
        return Process.of(self.space)

    @cached_property
    def features(self) -> np.ndarray:
        """(S, A, K) the columns of every column term."""
        parts = [cast(Features, term.features).values for term in self.source.columns]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)

    @cached_property
    def counts(self) -> np.ndarray:
        """(S, A) the logged choices, which are none where the policy is known."""
        demos = self.source.task.likelihood.demos
        return np.zeros(self.space.available.shape) if demos is None else demos.counts(self.space)

    @cached_property
    def likelihood(self) -> Multinomial:
        return Multinomial(self.counts).with_lapse(self.lapse, self.space.available)

    @property
    def known_log_policy(self) -> np.ndarray | None:
        return self.source.task.likelihood.log_policy

    @property
    def uncertainty(self) -> DynamicsUncertainty | None:
        return self.space.uncertainty if self.space.discount > 0 else None

    @cached_property
    def priors(self) -> TabularPriors:
        space, (state, pair) = self.space, self.source.noise
        # Values grow with the horizon, and every state bears on their level.
        horizon = ENDLESS_HORIZON if space.discount == 1 else 1 / (1 - space.discount)
        vast = np.full(space.n_states, VAST * horizon * np.sqrt(space.n_states))
        return TabularPriors(
            *joined_prior(self.source, self.spreads),
            self.source.potential_prior or GaussianPrior.independent(0 * vast, vast, 1.0),
            scales := state.scales + pair.scales,
            np.where(self.anchored, np.inf, self.weights),
            any(each.fixed != 0 for each in scales) or self.source.smooth is not None,
        )

    @property
    def weights(self) -> np.ndarray:
        """(S, A) the user's."""
        given = self.source.noise[1].weights
        return np.ones(self.space.available.shape) if given is None else np.asarray(given)

    @property
    def anchored(self) -> np.ndarray:
        """(A,) whether an action has no residual."""
        return np.arange(self.space.n_actions) == self.source.noise[1].anchor

    @property
    def n_features(self) -> int:
        return self.features.shape[2]

    @property
    def features_only(self) -> bool:
        """Whether the coefficients alone decide the policy."""
        return not self.priors.has_residual and self.uncertainty is None

    @cached_property
    def visits(self) -> np.ndarray:
        return self.counts.sum(axis=1)

    @cached_property
    def differences(self) -> np.ndarray:
        """(K,) the typical difference that each column makes."""
        return typical_differences(self.features, self.process.available, self.process.levels)

    @cached_property
    def levels(self) -> Levels:
        return self.process.levels if self.centring else Levels.none(self.process.available)

    @property
    def centred(self) -> np.ndarray:
        """The features without the constants that cannot affect choices."""
        return self._split[0]

    @property
    def constants(self) -> np.ndarray:
        """(S, K) what `centred` leaves out."""
        return self._split[1]

    @cached_property
    def _split(self) -> tuple[np.ndarray, np.ndarray]:
        return self.levels.split(self.features)

    @cached_property
    def potential_root(self) -> sparse.csr_array:
        """The root of the potential's prior precision, acting on coordinates."""
        return sparse.csr_array(self.priors.potential.root @ self._live_basis)

    @cached_property
    def potential_precision(self) -> sparse.csr_array:
        return sparse.csr_array(self.potential_root.T @ self.potential_root)

    @cached_property
    def _live_basis(self) -> sparse.csr_array:
        return self.process.basis @ sparse.diags_array(self.process.live.astype(float))

    def explained(self, coefficients: np.ndarray) -> np.ndarray:
        """The centred features' part of the reward, from (K, ...) to (S, A, ...)."""
        pairs = self.process.available
        flat = self.centred.reshape(pairs.size, self.n_features) @ coefficients
        return flat.reshape(*pairs.shape, *coefficients.shape[1:])

    def known_reward(self, coefficients: np.ndarray) -> np.ndarray:
        """(S, A) all of the reward but the residual."""
        return self.explained(coefficients) + self.offset

    def restored(
        self,
        name: str,
        values: np.ndarray,
        coefficients: np.ndarray,
        discount: np.ndarray | None = None,
    ) -> np.ndarray:
        """An engine's "reward" or "potential", as that of the user's own features.

        Draws may each have a `discount` of their own.
        """
        constants = self.constants @ coefficients
        if name == "reward":
            return values + self.levels.reward(constants)
        if discount is None:
            return values + self.levels.potential(constants)
        return values + constants / (1 - discount)

    def potential_misfit(self, coordinates: np.ndarray) -> np.ndarray:
        """How far a potential lies from its prior mean, in prior standard deviations."""
        return self.priors.potential.root @ (
            self.process.basis @ coordinates - self.priors.potential.mean
        )

    def dynamics_variance(self, coordinates: np.ndarray) -> np.ndarray:
        """The variance (S, A) of the error in reward that estimated dynamics amount to.

        `coordinates` is (S, draws), and the result is the mean over those draws.
        """
        if self.uncertainty is None:
            return np.zeros(self.counts.shape)
        process = self.process
        variance = self.uncertainty.variance(process.transitions, process.basis @ coordinates)
        return process.discount**2 * variance

    def dynamics_parts(self, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """That variance as each pair's own part (S, A), and the part (S,) that a state shares."""
        if self.uncertainty is None or (shares := self.uncertainty.shared) is None:
            return variance, np.zeros(len(variance))
        shared = average(self._usual_choices, shares * variance)
        return np.maximum(variance - shared[:, None], (1 - shares) * variance), shared

    def dynamics_slopes(self, by_pair: np.ndarray, by_state: np.ndarray) -> np.ndarray:
        """Slopes (S, A) in that variance, from those in its two parts."""
        if self.uncertainty is None or (shares := self.uncertainty.shared) is None:
            return by_pair
        return (1 - shares) * by_pair + shares * self._usual_choices * by_state[:, None]

    @cached_property
    def _usual_choices(self) -> np.ndarray:
        counts = self.counts + self.process.available
        return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    def dynamics_third_moment(self, coordinates: np.ndarray) -> np.ndarray:
        """The third central moment (S, A) of each pair's own part, at the `coordinates` (S,)."""
        assert self.uncertainty is not None
        values = self.process.discount * (self.process.basis @ coordinates)
        third = self.uncertainty.third_moment(self.process.transitions, values)
        return third * self.uncertainty.unshared**1.5

    def dynamics_evidence_gradient(self, coordinates: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """The log evidence's gradient in the coordinates, from its `slopes` in those variances."""
        assert self.uncertainty is not None
        process = self.process
        values = (process.basis @ coordinates) * process.live
        gradient = self.uncertainty.variance_gradient(process.transitions, values, slopes)
        return process.discount**2 * (process.basis.T @ (gradient * process.live))


class Draws(NamedTuple):
    """A batch of posterior draws at temperature 1, with the draws on the last axis."""

    coefficients: np.ndarray  # (K, draws), of all the column terms
    scales: np.ndarray  # (scales, draws), as `Model.scales` lists them
    reward: np.ndarray  # (S, A, draws)
    log_policy: np.ndarray  # (S, A, draws), 0 at unavailable pairs
    potential: np.ndarray  # (S, draws)
    # (draws,) each, where it is part of the fit. The log policy leaves the lapses out.
    lapse: np.ndarray | None = None
    discount: np.ndarray | None = None
