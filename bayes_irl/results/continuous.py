"""A fit over continuous states under the user's labels: tables, draws and trouble."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.labels import as_index, listing
from bayes_irl.engines.closed_form.basis.draws import ContinuousDraws
from bayes_irl.engines.closed_form.tabular.marginals import QUANTITIES
from bayes_irl.linalg.quantiles import Marginals
from bayes_irl.memory import require_memory
from bayes_irl.results import trouble
from bayes_irl.results.contrasts import MOSTLY_PRIOR
from bayes_irl.results.convergence import chain_diagnostics
from bayes_irl.results.fitted import TERMS
from bayes_irl.results.scores import ChoiceRows, HeldOut, score_rows
from bayes_irl.results.summaries import band_table, check_request, pair_index, state_index
from bayes_irl.spaces.basis.log import ChoiceArrays, ContinuousLog
from bayes_irl.spaces.basis.network import Network
from bayes_irl.spaces.basis.space import ContinuousMDP, StateFunction, state_array

if TYPE_CHECKING:
    import xarray as xr

_OVER_FEATURES = ("coefficients", "least_squares_coefficients")
_STATE_FREE = (*_OVER_FEATURES, "residual_scale")
_NAMES = (*QUANTITIES, "least_squares_coefficients")
_BLOCK_VALUES = 4_000_000
_FEW_CHOICES = 10


@dataclass(frozen=True, eq=False)
class ContinuousFit:
    """What the results are made from. Its methods answer in the reward's own units."""

    mdp: ContinuousMDP
    columns: pd.Index  # the names of the state's columns
    shown: np.ndarray  # (n, d): the states to read it at when none are given
    action_counts: np.ndarray  # (A,)
    feature_names: pd.Index
    features: StateFunction  # from (n, d) to (n, A, K)
    result: ContinuousDraws
    # Files of format version 1 have neither of these.
    log_trouble: Sequence[str] = ()
    whole_columns: Sequence[int] = ()  # those that hold only whole numbers

    @property
    def has_residual(self) -> bool:
        return bool(self.result.residual_scale.any())

    @property
    def learnt(self) -> np.ndarray:
        """(2,) whether each of the residual's scales was learnt."""
        return np.ptp(self.result.residual_scale, axis=0) > 0

    @property
    def method(self) -> str:
        return "nuts" if self.result.statistics else "closed_form"

    def states(self, given: Any) -> np.ndarray:
        return self.shown if given is None else state_array(given, self.columns)

    def values(self, name: str, states: np.ndarray) -> np.ndarray:
        """The draws of a quantity, on the last axis. Terminal states have zeros."""
        unit = 1.0 if name == "policy" else self.mdp.temperature
        if name in _STATE_FREE:
            return unit * getattr(self.result, name).T
        values = unit * self.result.values(name, states, self.features(states))
        values[self.mdp.is_terminal(states)] = 0.0
        return values

    def blocks(self, count: int) -> list[slice]:
        """Blocks of `count` states, small enough to hold every draw at once."""
        size = 1 + _BLOCK_VALUES // (len(self.result.q) * self.mdp.n_actions)
        return [slice(start, start + size) for start in range(0, count, size)]

    def band(self, name: str, prob: float, states: np.ndarray) -> Marginals:
        """The mean, the sd, and as `quantiles` the two ends of the central band."""
        if name in _STATE_FREE:
            return _marginals(self.values(name, states), prob)
        parts = [_marginals(self.values(name, states[b]), prob) for b in self.blocks(len(states))]
        means, sds, ends = zip(*parts, strict=True)
        return Marginals(np.concatenate(means), np.concatenate(sds), np.concatenate(ends, axis=1))

    def mean_policy(self, states: np.ndarray) -> np.ndarray:
        blocks = self.blocks(len(states))
        return np.vstack([self.values("policy", states[b]).mean(axis=2) for b in blocks])

    def score(self, choices: ChoiceArrays, by_episode: bool) -> HeldOut:
        """How well the posterior, the MLE policy and uniform choice predict `choices`."""
        states, actions, counts, episodes, n_actions = choices
        policy, pairs = self.mean_policy(states), n_actions * np.arange(len(states)) + actions
        rows = ChoiceRows(pairs, counts, episodes, np.zeros(len(states), bool))
        mle, available = self.result.mle.probabilities(states), np.ones(policy.shape, bool)
        return score_rows(available, policy, mle, rows, by_episode)

    def score_log(self, demos: Demonstrations, by_episode: bool) -> HeldOut:
        """As `score`. A state of several columns is matched to the fitted one by their names."""
        log = ContinuousLog.of(demos, self.mdp)
        states = log.choices.states
        if len(log.columns) > 1 or len(self.columns) > 1:
            states = self.states(pd.DataFrame(states, columns=log.columns))
        return self.score(log.choices._replace(states=states), by_episode)

    def summary(self, name: str, prob: float, given: Any) -> pd.DataFrame:
        check_request(name, prob, _NAMES)
        states = self.states(given)
        if name in _STATE_FREE:
            return self._table(name, prob, states)
        return pd.concat(self._table(name, prob, states[rows]) for rows in self.blocks(len(states)))

    def _table(self, name: str, prob: float, states: np.ndarray) -> pd.DataFrame:
        values, more = self.values(name, states), {}
        band = _marginals(values, prob)
        labels = as_index(pd.DataFrame(states, columns=self.columns))
        if name in _STATE_FREE:
            index = self.feature_names.rename("feature") if name in _OVER_FEATURES else TERMS
        else:
            index = (
                state_index(labels) if name == "potential" else pair_index(labels, self.mdp.actions)
            )
        if name == "coefficients":
            more["mode"] = self.mdp.temperature * self.result.mode
        if name == "reward":
            more["sd_floor"] = np.minimum(self.values("floor", states).std(axis=-1), band.sd)
        if name == "policy":
            more["mle"] = (
                self.result.mle.probabilities(states) * ~self.mdp.is_terminal(states)[:, None]
            )
        if self.result.statistics:
            more |= chain_diagnostics(values, self.result.chains)
        return band_table(band, index, **more)

    def tree(self, given: Any) -> "xr.DataTree":
        """ArviZ data. `state` numbers the states, and each state column is a coordinate on it."""
        import xarray as xr

        from bayes_irl.results.draws import DIMENSIONS, coordinate, with_statistics

        states, result = self.states(given), self.result
        require_memory(
            5 * len(result.q) * len(states) * self.mdp.n_actions,
            "Holding every draw at these states",
            "Use `summary`, or fewer `states`.",
        )
        leading = (result.chains, len(result.q) // result.chains)
        variables = {}
        for name, dimensions in (DIMENSIONS | {"least_squares_coefficients": ("feature",)}).items():
            values = np.moveaxis(self.values(name, states), -1, 0)
            if values.size:
                shape = (*leading, *values.shape[1:])
                variables[name] = (("chain", "draw", *dimensions), values.reshape(shape))
        coordinates: dict[str, Any] = {
            "chain": np.arange(leading[0]),
            "draw": np.arange(leading[1]),
            "term": coordinate(TERMS),
            "state": np.arange(len(states)),
            "action": coordinate(self.mdp.actions),
        }
        if len(self.feature_names):
            coordinates["feature"] = coordinate(self.feature_names)
        for column, values in zip(self.columns, states.T, strict=True):
            coordinates[re.sub(r"[\s/]", "_", f"state_{column}")] = ("state", values)
        return with_statistics(xr.Dataset(variables, coordinates), result.statistics)

    def describe_basis(self) -> str:
        basis = self.result.basis
        text = f"{len(basis.knots)} radial functions"
        if isinstance(basis.extra, Network):
            text += f" and {basis.n_extras} from a ReLU network"
        elif basis.extra is not None:
            text = f"a constant and {basis.n_extras} of your functions"
        from_features = basis.size - len(basis.knots) - basis.n_extras
        return text + (f", with {from_features} from the features" if from_features else "")

    def trouble(self) -> list[str]:
        result = self.result
        neither = np.zeros(len(self.feature_names), dtype=bool)
        weak = (result.prior_share > MOSTLY_PRIOR) & ~result.unidentified
        found = trouble.Identification(result.unidentified, weak, neither, neither, np.empty(0))
        messages = [*self.log_trouble]
        messages += trouble.about_coefficients(found, self.feature_names, result.prior_distance)
        if result.faint:
            messages.append(
                "A feature may only seem to change no choice, since its effect is within the noise "
                "of the learnt dynamics. If the actions do influence it, keep it: a longer log or "
                "a `simulator` may identify it."
            )
        if (rare := self.action_counts < _FEW_CHOICES).any():
            messages.append(
                f"The log holds fewer than {_FEW_CHOICES} choices of "
                f"{listing(self.mdp.actions[rare])}, which barely bounds how costly that is. The "
                "prior shapes the bands, and the closed form's are rough."
            )
        if result.statistics:
            few = {"the coefficients": result.coefficients.T}
            few["the residual's scales"] = result.residual_scale.T
            rewards = np.concatenate(self.values("reward", self.shown[::10]))
            messages += trouble.about_chains(few, rewards, result.statistics["diverging"])
        if not result.converged:
            messages.append(
                "The fit did not converge, so its means and bands may be wrong. That happens when "
                "the choices are all but deterministic, or the features alone cannot explain them. "
                "Keep the default residual, or use narrower priors."
            )
        return messages


def _marginals(values: np.ndarray, prob: float) -> Marginals:
    quantiles = np.quantile(values, [(1 - prob) / 2, (1 + prob) / 2], axis=-1)
    return Marginals(values.mean(axis=-1), values.std(axis=-1), quantiles)
