"""How well choices that were held out are predicted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.engines.closed_form.tabular.model import TabularModel
from bayes_irl.engines.closed_form.tabular.policy import FLOOR, PENALTY, tabular_policy
from bayes_irl.progress import progress_bar
from bayes_irl.results.fitted import Fitted
from bayes_irl.results.refits import refit, require_log, with_few_draws
from bayes_irl.spaces.tabular.space import TabularSpace

PREDICTORS = pd.Index(["posterior", "mle", "uniform"], name="predictor")


class ChoiceRows(NamedTuple):
    """The rows of a log that hold a choice, in the log's order."""

    pair: np.ndarray
    weight: np.ndarray  # how many choices the row stands for
    episode: np.ndarray | None
    follows: np.ndarray  # whether the row before is the step before, in the same episode

    @classmethod
    def of(cls, demos: Demonstrations, problem: TabularSpace) -> "ChoiceRows":
        frame, columns = demos.to_frame(), demos.columns
        pair, _ = demos.check_choices(problem.states, problem.actions, problem.available)
        count = frame["count"].to_numpy() if "count" in columns else np.ones(len(frame))
        chosen = frame[np.atleast_1d(columns["action"])[0]].notna().to_numpy() & (count > 0)
        episode = pd.factorize(frame["episode"])[0] if "episode" in columns else None
        follows = np.roll(chosen, 1) & ("step" in columns)
        follows &= np.diff(np.zeros(len(frame)) if episode is None else episode, prepend=-1) == 0
        episode = None if episode is None else episode[chosen]
        return cls(pair[chosen], count[chosen], episode, follows[chosen])


@dataclass(frozen=True)
class HeldOut:
    """Scores of independent units: episodes, or rows where the log has only one episode."""

    scores: np.ndarray  # (predictors, units): the mean log probability of a unit's choices
    choices: np.ndarray  # (units,)
    by_episode: bool
    forecasts: np.ndarray  # (3, pairs): predicted probability, times on offer, times chosen

    def mean(self, values: np.ndarray) -> tuple[float, float]:
        """The mean per choice of a value for each unit, and its standard error."""
        total = self.choices.sum()
        mean = self.choices @ values / total
        # An episode's choices rise and fall together, and a row's repeats do not.
        weights, units = (
            (self.choices**2, len(values)) if self.by_episode else (self.choices, total)
        )
        variance = weights @ (values - mean) ** 2 * units / (units - 1) if units > 1 else np.nan
        return float(mean), round(float(np.sqrt(variance) / total), 14)

    def gain_over(self, other: "HeldOut") -> float:
        """How far the posterior's score is ahead of another's on the same units, in errors."""
        gain, error = self.mean(self.scores[0] - other.scores[0])
        return gain / (error + 1e-300)

    def table(self) -> pd.DataFrame:
        rows = [(*self.mean(each), *self.mean(each - self.scores[0])) for each in self.scores]
        return pd.DataFrame(rows, PREDICTORS, ["score", "se", "difference", "difference_se"])


def score_rows(
    available: np.ndarray,
    policy: np.ndarray,
    trained: np.ndarray,
    rows: ChoiceRows,
    by_episode: bool,
) -> HeldOut:
    """Score `rows` under `policy`, under the policy `trained` on counts, and by uniform choice."""
    uniform = available / np.maximum(available.sum(axis=1, keepdims=True), 1)
    units = rows.episode if by_episode and rows.episode is not None else rows.pair
    units = np.unique(units, return_inverse=True)[1]
    choices = np.bincount(units, rows.weight)
    scores = [
        np.bincount(units, rows.weight * np.log(np.maximum(each.ravel()[rows.pair], 1e-300)))
        for each in (policy, trained, uniform)
    ]
    counts = np.bincount(rows.pair, rows.weight, available.size).reshape(available.shape)
    # A forced action tests nothing, and of two actions the likelier only mirrors the other.
    telling = available & (uniform < 1) & ((uniform < 0.5) | (policy <= 0.5))
    offered = counts.sum(axis=1, keepdims=True) * telling
    forecasts = np.array([policy, offered, counts])[:, offered > 0]
    return HeldOut(np.array(scores) / choices, choices, by_episode, forecasts)


def score_log(fitted: Fitted, demos: Demonstrations) -> HeldOut:
    demos.counts(fitted.problem)
    rows, policy = ChoiceRows.of(demos, fitted.problem), fitted.band("policy").mean
    return score_rows(
        fitted.problem.available, policy, fitted.mle_policy, rows, has_episodes(demos)
    )


def over_folds(
    splits: list[tuple[Demonstrations, Demonstrations]],
    score: Callable[[Demonstrations, Demonstrations], HeldOut],
    progress: bool,
) -> HeldOut:
    """The scores of every pair of training and test logs, joined."""
    parts = []
    with progress_bar("Cross-validating", len(splits), "folds", progress) as bar:
        for training, test in splits:
            parts.append(score(training, test))
            bar.update()
    scores, choices, forecasts = (
        np.concatenate([getattr(part, name) for part in parts], axis=-1)
        for name in ("scores", "choices", "forecasts")
    )
    return HeldOut(scores, choices, parts[0].by_episode, forecasts)


def cross_validate(
    fitted: Fitted,
    folds: int,
    seed: int,
    model: TabularModel | None = None,
    used: int | None = None,
) -> HeldOut:
    """Refit `model`, by default the fit's own, without each of the first `used` folds."""
    demos, problem = require_log(fitted, "Cross-validation"), fitted.problem
    whole, by_episode = fitted.model if model is None else model, has_episodes(demos)

    def score(_: Demonstrations, test: Demonstrations) -> HeldOut:
        rows = ChoiceRows.of(test, problem)
        held = np.bincount(rows.pair, rows.weight, whole.counts.size)
        counts = np.maximum(whole.counts - held.reshape(whole.counts.shape), 0)
        policy = _mean_policy(refit(fitted, replace(whole, counts=counts)))
        mle = tabular_policy(counts, problem.available, PENALTY, FLOOR)
        return score_rows(problem.available, policy, mle, rows, by_episode)

    return over_folds(demos.folds(folds, seed)[:used], score, fitted.progress)


def has_episodes(demos: Demonstrations) -> bool:
    """Whether choices were logged in several episodes, which are then the independent units."""
    return _episodes_with_choices(demos) > 1


def usable_folds(demos: Demonstrations, wanted: int = 5) -> int:
    """As many of the `wanted` folds as the log can fill."""
    return min(wanted, _episodes_with_choices(demos) if has_episodes(demos) else len(demos))


def caveats(method: str, shares_dynamics: bool = False) -> list[str]:
    """How the refits behind a cross-validation differ from fitting each fold afresh."""
    notes = []
    if shares_dynamics:
        notes.append(
            "The folds share the dynamics, which were estimated from the whole log. Only the "
            "choices are held out."
        )
    if method == "nuts":
        notes.append("The folds were fitted in closed form, not by NUTS.")
    return notes


def _mean_policy(fitted: Fitted) -> np.ndarray:
    mixture = fitted.result.approximation
    if not mixture.is_gaussian:
        return with_few_draws(fitted).band("policy").mean
    # Each Gaussian is linearised at its mean policy, which spares a pass over the draws.
    return np.tensordot(mixture.weights.ravel(), [each.policy for each in mixture.components], 1)


def _episodes_with_choices(demos: Demonstrations) -> int:
    log = demos.to_log()
    chosen = (log.action >= 0) & (log.count > 0)
    return 1 if log.episode is None else len(np.unique(log.episode[chosen]))
