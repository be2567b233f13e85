"""The tests of `checks`, for a fit over continuous states."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy.cluster.vq import kmeans, vq

from bayes_irl.data.display import counted
from bayes_irl.errors import InputError
from bayes_irl.results import checks
from bayes_irl.results.checks import Check
from bayes_irl.results.continuous_refits import Refits
from bayes_irl.results.refits import FEW_DRAWS
from bayes_irl.results.score_tests import dispersion_information
from bayes_irl.results.scores import HeldOut
from bayes_irl.results.slices import Slicer
from bayes_irl.results.wording import action_name, percent, share_of
from bayes_irl.spaces.basis.log import thin

MOST_ROWS = 10_000


class ContinuousChecks:
    """Each check is run when first asked for. Those that need no refit read `most_rows` rows."""

    def __init__(self, slicer: Slicer, refits: Refits | None, most_rows: int) -> None:
        self.slicer, self.fit, self.refits = slicer, slicer.fit, refits
        self._rows = thin(len(slicer.choices.states), most_rows)
        self._choices = slicer.choices.take(self._rows)

    def table(self) -> pd.DataFrame:
        table = checks.check_table(self.all)
        if len(self.fit.feature_names) and isinstance(self.halves, str):
            table.attrs["notes"] = [f'The check "features" was left out. {self.halves}']
        return table

    @property
    def all(self) -> list[Check]:
        return [check for check in (self.features, self.frequencies, self.repeats) if check]

    @cached_property
    def halves(self) -> HeldOut | str:
        """Each half of the log as predicted from the other, or else why that cannot be had."""
        if self.refits is None:
            return "A saved file does not hold the priors, so this posterior cannot be refitted."
        try:
            return self.refits.cross_validate(2, 0)
        except InputError as error:
            return str(error)

    @cached_property
    def features(self) -> Check | None:
        if not len(self.fit.feature_names) or isinstance(own := self.halves, str):
            return None
        assert self.refits is not None
        alone = both = own
        if self.fit.has_residual:
            alone = self.refits.with_scales(0.0).cross_validate(2, 0)
        if not (learnt := bool(self.fit.learnt.all())):
            both = self.refits.with_scales("learnt").cross_validate(2, 0)
        return checks.held_out_features_check(alone, both, learnt).unless(self._by_region[1])

    @cached_property
    def frequencies(self) -> Check:
        check, reason = self._by_region
        return check.unless(reason)

    @cached_property
    def _by_region(self) -> tuple[Check, str | None]:
        """The check of frequencies, and why the log is too thin for it, if it is.

        States do not recur, so choices are counted over regions, and simulated one by one.
        """
        fit, (states, actions, weights, *_) = self.fit, self._choices
        rng, counts = np.random.default_rng(6), np.maximum(np.round(weights), 1).astype(int)
        region = _regions(fit.result.basis.scaled(states), counts.sum(), rng)
        member = np.eye(region.max() + 1)[:, region]
        real = member @ (counts[:, None] * np.eye(fit.mdp.n_actions)[actions])
        expected = np.zeros((*real.shape, len(self._drawn)))
        simulated = np.zeros(expected.shape)
        for rows in fit.blocks(len(states)):
            policy = fit.values("policy", states[rows])[..., self._drawn]
            chosen = rng.multinomial(counts[rows, None], policy.mT / (1 + 1e-13)).mT
            expected += np.tensordot(member[:, rows] * counts[rows], policy, 1)
            simulated += np.tensordot(member[:, rows], chosen, 1)
        visits = real.sum(axis=1, keepdims=True)
        chances = np.moveaxis(expected, -1, 0) / visits
        misfits = (
            checks.misfit(each, chances) for each in (np.moveaxis(simulated, -1, 0), real[None])
        )
        tail = float(np.mean(np.greater_equal(*misfits)))

        mean = chances.mean(axis=0)
        errors = np.abs(real - visits * mean) / np.sqrt(visits * mean * (1 - mean) + 5)
        place, action = np.unravel_index(errors.argmax(), errors.shape)
        centre = np.median(states[region == place], axis=0)
        worst = (
            f"It is furthest off around {self.slicer.names(centre[None])[0]}, where "
            f"{action_name(fit.mdp.actions[action])} is {percent((real / visits)[place, action])} "
            f"of the choices and the model expects {percent(mean[place, action])}."
        )
        where = f"{counted(len(real), 'region')} of the state space"
        if len(states) < (logged := len(self.slicer.choices.states)):
            where += f", over {share_of(len(states), logged, 'logged row')}"
        is_thin = dispersion_information(visits[:, 0], mean).sum() < checks.NOISE_INFORMATION
        reason = "too few uncertain choices were made in any region of the state space"
        return checks.frequencies_check(tail, where, worst), reason if is_thin else None

    @cached_property
    def repeats(self) -> Check | None:
        if self.slicer.demos.to_log().step is None:
            return None
        states, actions, _, episodes, _ = self.slicer.choices
        rows = self._rows[np.diff(episodes, prepend=-1)[self._rows] == 0]
        if not len(rows):
            return checks.untestable("repeats", "no choice follows another")
        before = np.arange(len(rows)), actions[rows - 1]
        modelled = self.fit.mean_policy(states[rows])[before]
        raw = self.fit.result.mle.probabilities(states[rows])[before]
        return checks.repeats_check(actions[rows] == actions[rows - 1], modelled, raw)

    @cached_property
    def _drawn(self) -> np.ndarray:
        return thin(len(self.fit.result.q), FEW_DRAWS)


def _regions(points: np.ndarray, total: float, rng: np.random.Generator) -> np.ndarray:
    """The k-means cluster of each point. Their number grows as is usual for a chi-squared test."""
    distinct = np.unique(points, axis=0)
    count = min(round(min(total, MOST_ROWS) ** 0.4), len(distinct))
    if count < 2:
        return np.zeros(len(points), int)
    start = rng.choice(distinct, count, replace=False)
    return np.unique(vq(points, kmeans(points, start, thresh=1e-3)[0])[0], return_inverse=True)[1]
