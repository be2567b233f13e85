"""How well choices that were held out are predicted."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.engines.fit import FEW_DRAWS, Fit
from bayes_irl.errors import InputError
from bayes_irl.linalg.floats import TINY
from bayes_irl.model.model import Model
from bayes_irl.progress import progress_bar
from bayes_irl.spaces.survey import ChoiceRows

PREDICTORS = pd.Index(["posterior", "mle", "uniform"], name="predictor")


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
        return gain / (error + TINY)

    def table(self) -> pd.DataFrame:
        rows = [(*self.mean(each), *self.mean(each - self.scores[0])) for each in self.scores]
        return pd.DataFrame(rows, PREDICTORS, ["score", "se", "difference", "difference_se"])


def score_rows(fit: Fit, rows: ChoiceRows, by_episode: bool, rough: bool = False) -> HeldOut:
    """Score `rows` under the posterior, under the MLE policy, and by uniform choice."""
    available, counts = rows.states.available, rows.counts
    policy, trained = fit.mean_policy(rows.states, rough), fit.mle(rows.states)
    uniform = available / np.maximum(available.sum(axis=1, keepdims=True), 1)
    units = np.unique(rows.episode if by_episode else rows.pair, return_inverse=True)[1]
    choices = np.bincount(units, rows.weight)
    scores = [
        np.bincount(units, rows.weight * np.log(np.maximum(each.ravel()[rows.pair], TINY)))
        for each in (policy, trained, uniform)
    ]
    # A forced action tests nothing, and of two actions the likelier only mirrors the other.
    telling = available & (uniform < 1) & ((uniform < 0.5) | (policy <= 0.5))
    offered = counts.sum(axis=1, keepdims=True) * telling
    forecasts = np.array([policy, offered, counts])[:, offered > 0]
    return HeldOut(np.array(scores) / choices, choices, by_episode, forecasts)


def score_log(fit: Fit, demos: Demonstrations) -> HeldOut:
    return score_rows(fit, fit.survey.choices(demos), has_episodes(demos))


def cross_validate(
    fit: Fit, model: Model, folds: int, seed: int = 0, used: int | None = None
) -> HeldOut:
    """Refit `model` without each of the first `used` folds, and score that fold."""
    demos, parts = require_log(fit, "Cross-validation"), []
    fit.require_refit()
    splits, by_episode = demos.folds(folds, seed)[:used], has_episodes(demos)
    with progress_bar("Cross-validating", len(splits), "folds", fit.settings.progress) as bar:
        for training, test in splits:
            try:
                trained = fit.refit(model.with_log(training), FEW_DRAWS)
            except InputError as error:
                raise InputError(
                    f"With one of {folds} folds held out, the rest cannot be fitted. {error}"
                ) from error
            parts.append(score_rows(trained, trained.survey.choices(test), by_episode, rough=True))
            bar.update()
    scores, choices, forecasts = (
        np.concatenate([getattr(part, name) for part in parts], axis=-1)
        for name in ("scores", "choices", "forecasts")
    )
    return HeldOut(scores, choices, by_episode, forecasts)


def require_log(fit: Fit, what: str) -> Demonstrations:
    if fit.demos is None:
        raise InputError(
            f"{what} needs logged choices, but this posterior was conditioned on a known policy. "
            "Use `fit` on a log."
        )
    return fit.demos


def has_episodes(demos: Demonstrations) -> bool:
    """Whether choices were logged in several episodes, which are then the independent units."""
    return _episodes_with_choices(demos) > 1


def usable_folds(fit: Fit, wanted: int) -> int:
    """As many of the `wanted` folds as the log can fill, and as there is time for."""
    if (demos := fit.demos) is None:
        return 0
    units = _episodes_with_choices(demos) if has_episodes(demos) else len(demos)
    return min(wanted, units, fit.affordable_folds)


def caveats(fit: Fit) -> list[str]:
    """How the refits behind a cross-validation differ from fitting each fold afresh."""
    engine = ["The folds were fitted in closed form, not by NUTS."] * bool(fit.statistics)
    return [*fit.fold_notes(), *engine, *stand_in_notes(fit)]


def stand_in_notes(fit: Fit) -> list[str]:
    note = "The closed form uses a Gaussian in place of your prior on the coefficients."
    return [] if fit.model.coefficients.is_gaussian else [note]


def _episodes_with_choices(demos: Demonstrations) -> int:
    log = demos.to_log()
    chosen = (log.action >= 0) & (log.count > 0)
    return 1 if log.episode is None else len(np.unique(log.episode[chosen]))
