"""A fit of comparisons among many items, whose features are sparse."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self, cast

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsmr
from scipy.special import expit

from bayes_irl.data.sparse_features import rows_of
from bayes_irl.engines import findings
from bayes_irl.engines.batching import position_batches
from bayes_irl.engines.closed_form.league import pairing_noise
from bayes_irl.engines.closed_form.league.approximate import fit_league
from bayes_irl.engines.closed_form.league.league import League
from bayes_irl.engines.closed_form.league.matchmaking import lacks_modes, with_schedule
from bayes_irl.engines.closed_form.league.mixture import Ratings
from bayes_irl.engines.closed_form.league.propagation import log_likelihood
from bayes_irl.engines.closed_form.league.schedule import most_modes
from bayes_irl.engines.closed_form.league.win_graph import WinGraph
from bayes_irl.engines.estimates import LeastSquaresReward
from bayes_irl.engines.findings import MOSTLY_PRIOR, Identification, Interval, Verdict, band_levels
from bayes_irl.engines.fit import FEW_DRAWS, rows_at
from bayes_irl.engines.league_worlds import BATCH_VALUES, LeagueRewards
from bayes_irl.engines.listed_fit import ListedFit
from bayes_irl.engines.mle_policy import FLOOR, PENALTY, tabular_policy
from bayes_irl.engines.settings import Settings
from bayes_irl.engines.sites import Chains
from bayes_irl.engines.tabular_fit import TabularFit
from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.quantiles import Marginals
from bayes_irl.linalg.sparse_gaussian import Sums
from bayes_irl.linalg.threads import in_parallel, one_blas_thread
from bayes_irl.memory import require_memory
from bayes_irl.model.model import Model
from bayes_irl.progress import progress_bar
from bayes_irl.spaces.survey import StateList
from bayes_irl.spaces.tabular.occasions import PairingSurvey

if TYPE_CHECKING:
    from bayes_irl.model.numpyro_model import Inputs

# With up to this many features the dense fit takes under a second, and it traces any skew in full.
MOST_DENSE = 60
# The numbers that a fit holds at its peak, for each pairing and for each item.
PER_PAIRING, PER_ITEM = 200, 700
REWARDS = "reward", "least_squares_reward"  # which are one, since the features explain it all


@dataclass(frozen=True, eq=False, kw_only=True)
class LeagueFit(ListedFit):
    """Bands take no draws, but for those of the potential."""

    ratings: Ratings
    # Those found so far, by the name of the league's sums.
    moments: dict[str, np.ndarray] = field(repr=False)

    # It settles the prior for any fit of items, however few they are.
    with_schedule = staticmethod(with_schedule)

    @staticmethod
    def suits(model: Model, settings: Settings) -> bool:
        if settings.method != "closed_form" or not League.describes(model):
            return False
        # Only this fit can add a doubt to its bands.
        return len(model.coefficients) > MOST_DENSE or League(model).doubt is not None

    @classmethod
    def run(cls, model: Model, settings: Settings, given: Chains | None = None) -> Self:
        if not cls.suits(model, settings):
            # A refit may bring in what only the dense fit has.
            return cast(Self, TabularFit.run(model, settings, given))
        league = League(model)
        size = PER_PAIRING * league.space.n_states + PER_ITEM * len(league.is_item)
        require_memory(size, "This fit", "Use fewer games.")
        with progress_bar("Fitting", None, "rounds", settings.progress) as bar, one_blas_thread():
            ratings = fit_league(league, settings.seed, bar.update)
            # Every use of a fit reads these, and a saved one then shows without a solve.
            moments = {"coefficients": ratings.moments(league.coefficients)}
        return cls(model=model, settings=settings, ratings=ratings, moments=moments)

    @classmethod
    def numpyro_inputs(cls, model: Model) -> Inputs:
        return TabularFit.numpyro_inputs(model)

    @cached_property
    def survey(self) -> PairingSurvey:
        return PairingSurvey(self._league.space, self.demos, self._league.counts)

    def _band(self, name: str, prob: float, states: StateList | None) -> Marginals:
        levels, unit = band_levels(prob), self.model.temperature
        if name == "residual_scale":
            return Marginals.of_draws(self._draws(name, None), levels)
        if name == "coefficients":
            found = self.ratings.marginals(self._moments_of("coefficients"), levels)
            return Marginals(*(unit * each for each in found))
        keys = self._keys(states)
        if name in REWARDS:
            found = self.ratings.marginals(self._moments_of("rewards"), levels)
            return Marginals(*(unit * each[..., self._league.reward_rows[keys]] for each in found))
        if name == "policy":
            odds = self.ratings.marginals(self._moments_of("odds")[..., keys], levels).quantiles
            mean, sd = self._chances[:, keys]
            ends = expit(np.stack([odds, -odds[::-1]], axis=2))
            return Marginals(np.column_stack([mean, 1 - mean]), np.column_stack([sd, sd]), ends)
        drawn = self._coefficients

        def band(rows: np.ndarray) -> Marginals:
            return Marginals.of_draws(self._values(name, drawn, keys[rows]), levels)

        pieces = position_batches(len(keys), 1 + BATCH_VALUES // (2 * drawn.shape[1]))
        return Marginals.joined(in_parallel(band, pieces))

    def _draws(self, name: str, states: StateList | None) -> np.ndarray:
        count, keys = self.settings.n_draws, self._keys(states)
        if name not in self.rows:
            what = f"Holding every draw of the {name.replace('_', ' ')}"
            require_memory(6 * len(keys) * count, what, "Use `summary`, or `draws_at` some states.")
        return self._values(name, self._coefficients, keys)

    def reward_function(self, draw: int | None) -> Callable[[StateList], np.ndarray]:
        if draw is None:
            return partial(rows_at, self.band("reward").mean)
        return lambda states: self._values("reward", self._coefficients[:, draw], states.keys)

    def scan_policies(self, states: StateList, visit: Callable[[np.ndarray], None]) -> Marginals:
        drawn = self._drawn(min(FEW_DRAWS, self.settings.n_draws))
        for positions in self._batches(drawn):
            visit(self._values("policy", drawn[:, positions], states.keys))
        return self.band("policy", states=states)

    def mean_policy(self, states: StateList, rough: bool = False) -> np.ndarray:
        first = self._chances[0, states.keys]
        return np.column_stack([first, 1 - first])

    def floor(self, states: StateList) -> np.ndarray:
        root = rows_of(self._league.features.matrix, states.keys, 2) @ self._floor_root
        return self.model.temperature * np.sqrt(root.power(2).sum(axis=1)).reshape(-1, 2)

    @property
    def mode(self) -> np.ndarray:
        return self.model.temperature * (self._league.coefficients.matrix @ self.ratings.mode)

    @property
    def mode_policy(self) -> np.ndarray:
        return self._values("policy", self.mode / self.model.temperature, self._keys(None))

    def coefficient_sum(self, weights: np.ndarray, prob: float) -> Interval:
        unknowns = self.model.temperature * weights @ self._league.coefficients.matrix
        return self.ratings.interval(unknowns, prob)

    def pair_sum(self, name: str, states: StateList, weights: np.ndarray, prob: float) -> Interval:
        if name == "reward":
            return self.coefficient_sum(self._explained(states, weights), prob)
        keys, weights = states.keys[used := weights.any(axis=1)], weights[used]
        drawn = self._coefficients
        batches = (self._values(name, drawn[:, each], keys) for each in self._batches(drawn))
        sums = np.concatenate([np.tensordot(weights, each, 2) for each in batches])
        return Interval.of_draws(sums, prob, "weibull")

    def sum_floor(self, states: StateList, weights: np.ndarray) -> float:
        free = self._explained(states, weights) @ self._floor_root
        return self.model.temperature * float(np.linalg.norm(free))

    @cached_property
    def mle_policy(self) -> np.ndarray:
        return tabular_policy(self._league.counts, self._league.space.available, PENALTY, FLOOR)

    @cached_property
    def least_squares(self) -> LeastSquaresReward:
        """With no future, shaping is a constant in each pairing, so only the log odds count."""
        league, logs = self._league, self.model.temperature * np.log(self.mle_policy)
        scaling = sparse.diags_array(1 / np.sqrt(1 + league.odds.squares.sum(axis=0)))
        found = lsmr(league.odds.matrix @ scaling, logs[:, 0] - logs[:, 1], atol=0, btol=0)[0]
        coefficients = league.coefficients.matrix @ (scaling @ found)
        potential = np.mean((league.features.matrix @ coefficients).reshape(-1, 2) - logs, axis=1)
        reward = logs + potential[:, None]
        return LeastSquaresReward(reward, potential, coefficients, self.feature_names)

    @property
    def converged(self) -> bool:
        return self.ratings.converged

    @property
    def statistics(self) -> dict[str, np.ndarray]:
        return {}

    def watched_rewards(self) -> np.ndarray:
        return np.zeros((0, self.settings.n_draws))

    @cached_property
    def identification(self) -> Identification:
        league, graph, centre = self._league, self._graph, self.ratings.centre
        is_item, precision = league.is_item[1:], league.prior_precision(centre.spread)[1:]
        below, above = graph.open_ends[:, 1:]
        weak = ~is_item & (centre.variance[1:] * precision > MOSTLY_PRIOR) & ~(below | above)
        # A learnt spread grows to fit, so only its own prior can hold the items back.
        strain = centre.spread / league.spreads.widths[0]
        distance = np.where(is_item, strain, np.abs(centre.mean[1:]) * np.sqrt(precision))
        return Identification(graph.unconnected[1:], weak, below, above, distance)

    def verdict(self, weights: np.ndarray) -> Verdict:
        unknowns, gaussian = (
            weights @ self._league.coefficients.matrix,
            self.ratings.central_gaussian,
        )
        if self._graph.is_free(unknowns):
            return findings.FREE
        if self._graph.is_open(unknowns):
            return findings.ONE_SIDED
        variance = unknowns @ gaussian.solve(unknowns[:, None])[:, 0]
        spread, trends = self.ratings.centre.spread, unknowns @ self._league.trends
        at_first = unknowns**2 @ (1 / self._league.prior_precision(spread))
        at_first += spread**2 * trends @ trends
        return findings.WEAK if variance > MOSTLY_PRIOR * at_first else findings.PINNED

    def set_by_data(self) -> np.ndarray:
        found, sums = self.identification, self._league.coefficients
        variances = self.ratings.central_gaussian.variances(sums)
        is_weak = variances > MOSTLY_PRIOR * self._league.prior_variances(
            self.ratings.centre.spread, sums
        )
        return ~(found.unidentified | found.unbounded_below | found.unbounded_above | is_weak)

    def trouble(self) -> list[str]:
        found = []
        if lacks_modes(self._league):
            found.append(
                "The schedule has more divisions, or stretches of a ladder, than the "
                f"{most_modes(self._league)} that the prior can follow. If they differ in "
                "strength, the bands on items that are far apart are too narrow. Fit fewer at a "
                "time, or explain the items by `features`."
            )
        if not self.converged:
            found.append("The closed form did not converge, so its means and bands may be wrong.")
        return found

    def leading_features(self, states: StateList, wanted: int) -> tuple[np.ndarray, np.ndarray]:
        features = self._league.features
        squares = features.matrix.power(2).sum(axis=0) * self.mode**2
        few = np.argsort(-squares, kind="stable")[:wanted]
        return few, features.take(few)[states.keys]

    def leverages(self) -> np.ndarray:
        """Without the prior they would add up to the rank, so they are scaled until they do."""
        left = 1 - pairing_noise.leverages(self.ratings)
        rank = len(self._graph.groups) - len(np.unique(self._graph.groups[self._league.is_item]))
        return 1 - left * max(np.count_nonzero(left < 1) - rank, 0) / (left[left < 1].sum() + TINY)

    def log_evidence(self) -> float:
        return self.ratings.log_evidence()

    def added_residual_gain(self, model: Model) -> float:
        return pairing_noise.noise_gain(self.ratings)

    def log_policies(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        league, drawn = self._league, self._coefficients
        for positions in self._batches(drawn):
            odds = league.feature_odds @ drawn[:, positions]
            first = log_likelihood(np.array([[1.0, 0.0]]), odds)
            yield positions, np.stack([first, first - odds], axis=1)

    def prior_draws(self, count: int, seed: int) -> dict[str, np.ndarray]:
        term, rng = self.model.coefficients, np.random.default_rng([seed, 55])
        spreads = term.scales[0].quantile(rng.random(count))
        drawn = term.prior.colour(rng.standard_normal((len(term), count)))
        drawn[term.group >= 0] *= spreads
        names = (name for name in self.names if name != "least_squares_reward")
        return {name: self._values(name, drawn, self._keys(None)) for name in names}

    def rewards(self) -> LeagueRewards:
        return LeagueRewards(self._league, self._coefficients, self._floor_root, self.settings.seed)

    @property
    def _league(self) -> League:
        return self.ratings.league

    @cached_property
    def _graph(self) -> WinGraph:
        return WinGraph(self._league)

    @cached_property
    def _floor_root(self) -> sparse.csr_array:
        """(K, groups): endless games would leave open only the levels of unconnected groups."""
        spread = np.sqrt(self.ratings.weights @ [node.spread**2 for node in self.ratings.nodes])
        return spread * (self._league.coefficients.matrix @ self._graph.levels)

    def _moments_of(self, name: str) -> np.ndarray:
        """Of the league's sums by that name."""
        if name not in self.moments:
            self.moments[name] = self.ratings.moments(cast(Sums, getattr(self._league, name)))
        return self.moments[name]

    @cached_property
    def _chances(self) -> np.ndarray:
        """(2, S) the mean and the sd of the chance that each pairing's first item wins."""
        return np.array(self.ratings.chances(self._moments_of("odds")))

    @cached_property
    def _coefficients(self) -> np.ndarray:
        return self._drawn(self.settings.n_draws)

    def _drawn(self, count: int) -> np.ndarray:
        """Coefficients (K, count) at temperature 1."""
        size = 3 * count * len(self.feature_names)
        require_memory(size, "Holding every draw of the coefficients", "Fit with fewer `draws`.")
        return self._league.coefficients.matrix @ self.ratings.draws(count)

    def _batches(self, drawn: np.ndarray) -> list[np.ndarray]:
        return position_batches(drawn.shape[1], 1 + BATCH_VALUES // self._league.counts.size)

    def _keys(self, states: StateList | None) -> np.ndarray:
        return (states or self.survey.at()).keys

    def _explained(self, states: StateList, weights: np.ndarray) -> np.ndarray:
        """Weights on rewards, as weights on the coefficients."""
        return weights.ravel() @ rows_of(self._league.features.matrix, states.keys, 2)

    def _values(self, name: str, coefficients: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """A quantity in the user's units, from `coefficients` (K, ...) at temperature 1."""
        unit, more = self.model.temperature, coefficients.shape[1:]
        if name == "coefficients":
            return unit * coefficients
        if name == "residual_scale":
            return np.zeros((len(self.model.scales), *more))
        if name == "policy":
            first = expit(self._league.feature_odds[keys] @ coefficients)
            return np.stack([first, 1 - first], axis=1)
        reward = (rows_of(self._league.features.matrix, keys, 2) @ coefficients).reshape(
            -1, 2, *more
        )
        return unit * (reward if name in REWARDS else np.logaddexp(reward[:, 0], reward[:, 1]))
