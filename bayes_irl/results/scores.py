"""How well choices that were held out are predicted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.engines.fit import FEW_DRAWS, Fit
from bayes_irl.errors import InputError
from bayes_irl.linalg.floats import TINY
from bayes_irl.model.likelihoods import uniform_policy
from bayes_irl.model.model import Model
from bayes_irl.progress import progress_bar
from bayes_irl.spaces.survey import ChoiceRows

PREDICTORS = ("posterior", "mle", "uniform")
type Unit = Literal["people", "episodes", "choices"]


@dataclass(frozen=True)
class HeldOut:
    """Scores of independent units."""

    scores: np.ndarray  # (predictors, units): the mean log probability of a unit's choices
    choices: np.ndarray  # (units,) under any sampling weights
    # (units,) how many independent parts each has. A person's choices rise and fall together, and
    # a row's repeats do not.
    parts: np.ndarray
    unit: Unit
    forecasts: np.ndarray  # (3, pairs): predicted probability, times on offer, times chosen

    def mean(self, values: np.ndarray) -> tuple[float, float]:
        """The mean per choice of a value for each unit, and its standard error."""
        total, units = self.choices.sum(), self.parts.sum()
        mean = self.choices @ values / total
        squares = self.choices**2 / self.parts @ (values - mean) ** 2
        variance = squares * units / (units - 1) if units > 1 else np.nan
        return float(mean), round(float(np.sqrt(variance) / total), 14)

    def gain_over(self, other: "HeldOut") -> float:
        """How far the posterior's score is ahead of another's on the same units, in errors."""
        gain, error = self.mean(self.scores[0] - other.scores[0])
        return gain / (error + TINY)

    def table(self, predictors: Sequence[str] = PREDICTORS) -> pd.DataFrame:
        rows = [(*self.mean(each), *self.mean(each - self.scores[0])) for each in self.scores]
        index = pd.Index(predictors, name="predictor")
        return pd.DataFrame(rows, index, ["score", "se", "difference", "difference_se"])


def score_rows(
    fit: Fit, demos: Demonstrations, rows: ChoiceRows, unit: Unit, rough: bool = False
) -> HeldOut:
    """Score `rows` of a log under the posterior, under the MLE policy, and by uniform choice."""
    available, counts, log = rows.states.available, rows.counts, demos.to_log()
    uniform = uniform_policy(available)
    if fit.population is None:
        policy = fit.mean_policy(rows.states, rough)
        logs = _log_chances(policy, rows)
    else:
        logs, own = _as_strangers(fit, demos, rows)
        policy = rows.by_state(own, uniform)
    # Each fold scales its sampling weights by itself, so the given ones are needed to join them.
    weight = rows.weight * (
        1 if log.weight is None else log.weight.max() / log.sampling_weight.max()
    )
    if unit == "choices":
        units = np.unique([rows.pair, weight / rows.times], axis=1, return_inverse=True)[1]
    else:
        units = np.unique(rows.person if unit == "people" else rows.episode, return_inverse=True)[1]
    choices = np.bincount(units, weight)
    parts = np.bincount(units, rows.times) if unit == "choices" else np.ones(len(choices))
    rivals = (_log_chances(each, rows) for each in (fit.mle(rows.states), uniform))
    scores = [np.bincount(units, weight * each) for each in (logs, *rivals)]
    # A forced action tests nothing, and of two actions the likelier only mirrors the other.
    telling = available & (uniform < 1) & ((uniform < 0.5) | (policy <= 0.5))
    offered = counts.sum(axis=1, keepdims=True) * telling
    forecasts = np.array([policy, offered, counts])[:, offered > 0]
    return HeldOut(np.array(scores) / choices, choices, parts, unit, forecasts)


def score_log(fit: Fit, demos: Demonstrations) -> HeldOut:
    return score_rows(fit, demos, fit.survey.choices(demos), independent_units(demos)[0])


def cross_validate(
    fit: Fit, model: Model, folds: int, seed: int = 0, used: int | None = None
) -> HeldOut:
    """Refit `model` without each of the first `used` folds, and score that fold."""
    demos, found = require_log(fit, "Cross-validation"), []
    fit.require_refit()
    splits, unit = demos.folds(folds, seed)[:used], independent_units(demos)[0]
    with progress_bar("Cross-validating", len(splits), "folds", fit.settings.progress) as bar:
        for training, test in splits:
            try:
                trained = fit.refit(model.with_log(training), FEW_DRAWS)
            except InputError as error:
                raise InputError(
                    f"With one of {folds} folds held out, the rest cannot be fitted. {error}"
                ) from error
            found.append(score_rows(trained, test, trained.survey.choices(test), unit, rough=True))
            bar.update()
    scores, choices, parts, forecasts = (
        np.concatenate([getattr(each, name) for each in found], axis=-1)
        for name in ("scores", "choices", "parts", "forecasts")
    )
    return HeldOut(scores, choices, parts, unit, forecasts)


def require_log(fit: Fit, what: str) -> Demonstrations:
    if fit.demos is None and fit.whole is not fit:
        raise InputError(f"{what} needs logged choices, but this fit has only comparisons.")
    if fit.demos is None:
        raise InputError(
            f"{what} needs logged choices, but this posterior was conditioned on a known policy. "
            "Use `fit` on a log."
        )
    return fit.demos


def independent_units(demos: Demonstrations) -> tuple[Unit, int]:
    """What folds keep whole and standard errors count, and how many of them the log has."""
    log = demos.to_log()
    if log.person is not None and demos.n_people > 1:
        return "people", demos.n_people
    episodes = 1 if log.episode is None else len(np.unique(log.episode[log.is_choice]))
    return ("episodes", episodes) if episodes > 1 else ("choices", len(demos))


def usable_folds(fit: Fit, wanted: int) -> int:
    """As many of the `wanted` folds as the log can fill, and as there is time for."""
    if (demos := fit.demos) is None:
        return 0
    return min(wanted, independent_units(demos)[1], fit.affordable_folds)


def caveats(fit: Fit) -> list[str]:
    """How the refits behind a cross-validation differ from fitting each fold afresh."""
    engine = ["The folds were fitted in closed form, not by NUTS."] * bool(fit.statistics)
    return [*fit.fold_notes(), *engine, *stand_in_notes(fit)]


def stand_in_notes(fit: Fit) -> list[str]:
    note = "The closed form uses a Gaussian in place of your prior on the coefficients."
    return [] if fit.model.coefficients.is_gaussian else [note]


def _log_chances(policy: np.ndarray, rows: ChoiceRows) -> np.ndarray:
    return np.log(np.maximum(policy.ravel()[rows.pair], TINY))


def _as_strangers(
    fit: Fit, demos: Demonstrations, rows: ChoiceRows
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's log score, and the policy (rows, A) that its person's other choices predict.

    A person's scores add up to the log marginal likelihood of all their choices.
    """
    log = demos.to_log()
    if log.people is None and log.step is None:
        # Nothing ties one choice to another, so each is a person's only one.
        rows = rows._replace(person=np.arange(len(rows.pair)), times=np.ones(len(rows.pair)))
    people = fit.new_panelists(rows, log.people and log.people.labels)
    own = people.policies(np.random.default_rng([fit.settings.seed, 36])).without(rows.action)
    logs = np.log(np.maximum(own[np.arange(len(own)), rows.action], TINY))
    totals = people.rows.by_person(rows.times)
    rest = (people.log_likelihood - totals @ logs) / totals.sum(axis=1)
    return logs + rest[people.rows.person], own
