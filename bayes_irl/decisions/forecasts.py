"""The choices that a posterior expects on occasions which it was not fitted to.

At each draw, new people are averaged by a small rule: one block of a Sobol sequence. What that
misses of a large rule is found at the posterior's centre, and made good in every draw: a control
variate. `Cubature`'s few matched points would do for shares, but their slopes are too peaked.
"""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from bayes_irl.data.labels import match
from bayes_irl.data.offers import Offers
from bayes_irl.data.sparse_features import rows_of
from bayes_irl.engines.batching import evenly_spread
from bayes_irl.engines.fit import Fit
from bayes_irl.errors import InputError
from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.softmax import softmax
from bayes_irl.linalg.threads import in_parallel
from bayes_irl.model.likelihoods import behaviour
from bayes_irl.spaces.survey import ChoiceRows

# The logits that are worked on at a time, and the known people's draws that are kept for next time.
PIECE_VALUES, KEPT_VALUES = 1_000_000, 10_000_000
# The small rule's points and its versions, and the large rule's points.
POINTS, VERSIONS, MANY_POINTS = 64, 16, 8192
MOST_DRAWS = 1000


class Crowd(NamedTuple):
    """Those who choose on n occasions, at D draws and at temperature 1. An n may be 1 for all."""

    types: np.ndarray  # (D, n, T, K) their mean coefficients
    shares: np.ndarray  # (D, n, T)
    points: np.ndarray  # (D, P, K) about a type's mean
    lapse: np.ndarray  # (D,)

    def logits(self, features: np.ndarray) -> np.ndarray:
        """(D, A, n, T, P) from features (n, A, K)."""
        by_action, (draws, *_, size) = features.swapaxes(0, 1), self.types.shape
        if self.types.shape[1] > 1:
            means = features @ self.types.transpose(1, 3, 0, 2).reshape(len(features), size, -1)
            means = means.reshape(*features.shape[:2], draws, -1).transpose(2, 1, 0, 3)
        else:
            means = np.tensordot(self.types[:, 0], by_action, (2, 2)).transpose(0, 2, 3, 1)
        if not self.points.any():
            return np.ascontiguousarray(means[..., None])
        apart = by_action.reshape(-1, size) @ self.points.mT
        return means[..., None] + apart.reshape(*means.shape[:3], 1, -1)

    def sparse_logits(self, matrix: sparse.csr_array, count: int) -> np.ndarray:
        """(D, A, n, 1, 1) from the features (n·A, K) of `count` occasions, where all are alike."""
        logits = matrix @ self.types[:, 0, 0].T
        return logits.reshape(count, -1, len(self.types)).T[..., None, None]


class Expected(NamedTuple):
    """With the draws first."""

    chances: np.ndarray  # (D, n, A)
    # (D, A, A) how much the expected choosers of each alternative rise along each one's slopes.
    rises: np.ndarray


class OccasionRun(NamedTuple):
    """Occasions that are worked on together. Only new people who differ have the last two."""

    rows: np.ndarray
    covariates: np.ndarray | None
    shifts: np.ndarray | None  # of the small rule's versions


class Forecaster:
    """Every occasion is a new one, so any residual is drawn afresh."""

    def __init__(self, fit: Fit) -> None:
        weights = fit.model.noise[1].weights
        if fit.effects or (weights is not None and (np.asarray(weights) != 1).any()):
            raise InputError(
                "This fit has `terms`, or `weights` on its residual, whose values on other "
                "occasions a table does not give. Use `transfer`, or fit without them."
            )
        self.fit, self._population = fit, fit.population
        count = min(fit.settings.n_draws, MOST_DRAWS)
        self._draws = evenly_spread(count, fit.settings.n_draws)
        self._found: dict[int, np.ndarray] = {}

    def known(self, offers: Offers, new_people: bool) -> np.ndarray:
        """(S,) each chooser's place among the fitted people, or -1."""
        if new_people or self._population is None or offers.people is None:
            return np.full(len(offers.person), -1)
        return np.append(match(offers.people, self._population.people), -1)[offers.person]

    def chances(self, offers: Offers, new_people: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some occasions at a time, with their chances (D, n, A)."""
        for rows, drawn, rough, exact in self._pieces(offers, new_people, None):
            if not exact.chances.ndim:
                yield rows, drawn.chances
                continue
            # As a ratio, the correction cannot make a small chance negative.
            chances = drawn.chances * (exact.chances + TINY) / (rough.chances + TINY)
            yield rows, chances / np.maximum(chances.sum(axis=2, keepdims=True), TINY)

    def totals(
        self, offers: Offers, new_people: bool, slopes: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The shares (D, A), and their rises (D, A, A) along each alternative's `slopes`."""
        sizes, shares, rises = offers.sizes * offers.weights, np.zeros(()), np.zeros(())
        for rows, drawn, rough, exact in self._pieces(offers, new_people, slopes):
            shares = shares + sizes[rows] @ (drawn.chances + exact.chances - rough.chances)
            rises = rises + drawn.rises + exact.rises - rough.rises
        whole = sizes @ offers.available.any(axis=1)
        return np.maximum(shares, 0) / whole, rises / whole

    def covariates(self, offers: Offers, rows: np.ndarray) -> np.ndarray | None:
        """Those of whoever chose on some occasions, as the user gave them."""
        effects = self.fit.model.people
        if effects is None or effects.covariates is None:
            return None
        if offers.people is None:
            raise InputError(
                "This fit predicts people from their `covariates`, but the table does not say who "
                "chose. Give it the fitted table's `person` column."
            )
        who, place = np.unique(offers.person[rows], return_inverse=True)
        return effects.covariates.of(offers.people[who])[place]

    @cached_property
    def coefficients(self) -> np.ndarray:
        """(D, K) at temperature 1."""
        return self.fit.draws("coefficients").take(self._draws, 1).T / self.fit.model.temperature

    @cached_property
    def residual_sd(self) -> np.ndarray:
        """(D,) at temperature 1. What an occasion's alternatives share moves no choice."""
        place = [scale.name for scale in self.fit.model.scales].index("action")
        return self.fit.draws("residual_scale")[place, self._draws] / self.fit.model.temperature

    @cached_property
    def history(self) -> ChoiceRows:
        return self.fit.survey.sample()

    @cached_property
    def fitted_features(self) -> np.ndarray:
        """(S, A, K) at the states of the `history`."""
        return self.fit.survey.columns(self.fit.model.coefficients.features, self.history.states)

    def _pieces(
        self, offers: Offers, new_people: bool, slopes: np.ndarray | None
    ) -> Iterator[tuple[np.ndarray, Expected, Expected, Expected]]:
        """Occasions, with what each draw expects, and the centre by its rule and by the large."""
        known, nothing = self.known(offers, new_people), Expected(np.zeros(()), np.zeros(()))
        sd = self.residual_sd[:, None, None] * self._unanchored(offers)[:, None]

        def piece(run: OccasionRun) -> tuple[np.ndarray, Expected, Expected, Expected]:
            rows, shifts, noise = run.rows, run.shifts, None
            expected = partial(_expected, offers=offers, rows=rows, slopes=slopes)
            if sd.any():
                rng = np.random.default_rng([self.fit.settings.seed, 37, rows[0]])
                noise = sd * rng.standard_normal((*sd.shape[:2], len(rows)))
            if shifts is None:
                crowd = self._alike(None if known[rows[0]] < 0 else known[rows])
                return rows, expected(crowd, noise), nothing, nothing
            *drawn, small, large = self._strangers(run.covariates, shifts)
            found = zip(*(expected(crowd, noise) for crowd in drawn), strict=True)
            versions = (self._draws + shifts[:, None]) % VERSIONS
            return (
                rows,
                Expected(*(np.mean(each, axis=0) for each in found)),
                Expected(*(each[versions].mean(axis=0) for each in expected(small))),
                expected(large),
            )

        return in_parallel(piece, list(self._runs(offers, known)), primes=True)

    def _runs(self, offers: Offers, known: np.ndarray) -> Iterator[OccasionRun]:
        """A known person's occasions go together, so that their draws are made only once."""
        order, size = np.argsort(known, kind="stable"), len(self._draws) * len(offers.alternatives)
        for are_new in (False, True):
            group = order[(known[order] < 0) == are_new]
            differ = are_new and self._population is not None and len(group) > 0
            step = 1 + PIECE_VALUES // (size * (self._crowd_size if differ else 1))
            given = self.covariates(offers, group) if differ else None
            starts = range(0, len(group), step)
            # Each piece takes the next versions of the rule, so a total has used them all.
            turns = np.arange(-(-VERSIONS // max(len(starts), 1)))
            for place, start in enumerate(starts):
                part = slice(start, start + step)
                shifts = (place * len(turns) + turns) % VERSIONS if differ else None
                yield OccasionRun(group[part], None if given is None else given[part], shifts)

    def _unanchored(self, offers: Offers) -> np.ndarray:
        if (anchor := self.fit.model.noise[1].anchor) is None:
            return np.ones(len(offers.alternatives), bool)
        return match(offers.alternatives, self.fit.space.actions) != anchor

    def _alike(self, people: np.ndarray | None) -> Crowd:
        """One person an occasion: one of the fitted `people`, or else the one that all are like."""
        types = self.coefficients[:, None]
        if people is not None:
            who, place = np.unique(people, return_inverse=True)
            types = np.stack([self._own(int(person)) for person in who], axis=1)[:, place]
        one, none = np.ones((len(types), 1)), np.zeros((len(types), 1, types.shape[2]))
        return Crowd(types[:, :, None], one[..., None], none, self._lapse)

    def _strangers(self, covariates: np.ndarray | None, shifts: np.ndarray) -> list[Crowd]:
        """At the draws for each shift of their versions, then at the centre by both rules."""
        assert self._population is not None
        apart, shares = self._population.types_of(covariates, self._draws)
        onto = np.eye(self.coefficients.shape[1])[self._population.moving]
        types = self.coefficients[:, None, None] + apart @ onto
        small, large = self._points
        roots = self._roots @ onto
        crowds = [
            Crowd(types, shares, small[(self._draws + shift) % VERSIONS] @ roots, self._lapse)
            for shift in shifts
        ]
        for points in (small, large):
            centre = [
                each.mean(axis=0, keepdims=True).repeat(len(points), axis=0)
                for each in (types, shares, roots, self._lapse)
            ]
            crowds.append(Crowd(centre[0], centre[1], points @ centre[2], centre[3]))
        return crowds

    def _own(self, person: int) -> np.ndarray:
        """(D, K) a fitted person's coefficients."""
        if person in self._found:
            return self._found[person]
        population, rows = self._population, self.history.take(self.history.person == person)
        assert population is not None
        features, available = self.fitted_features[rows.state], rows.states.available[rows.state]
        own, moving = self.coefficients.copy(), population.moving
        own[:, moving] = 0
        shared = features @ own.T + self._fitted_residual[rows.state, :, None]

        def log_likelihood(candidates: np.ndarray) -> np.ndarray:
            count, step = (
                candidates.shape[1],
                1 + PIECE_VALUES // (shared[0].size * candidates.shape[1]),
            )
            total = np.zeros((len(own), count))
            for part in (slice(start, start + step) for start in range(0, len(shared), step)):
                logits = np.tensordot(features[part][..., moving], candidates, ([2], [2]))
                policy = softmax(logits + shared[part, ..., None], available[part])[0]
                policy = behaviour(policy, available[part], self._lapse[:, None])
                chosen = policy[np.arange(len(policy)), rows.action[part]]
                total += np.tensordot(rows.times[part], np.log(chosen + TINY), 1)
            return total

        own[:, moving] = population.resampled(person, self._draws, log_likelihood)
        if len(self._found) * own.size > KEPT_VALUES:
            self._found.clear()
        return self._found.setdefault(person, own)

    @cached_property
    def _fitted_residual(self) -> np.ndarray:
        if not self.residual_sd.any():
            return np.zeros(self.fitted_features.shape[:2])
        reward = self.fit.band("reward", states=self.history.states).mean
        explained = self.fitted_features @ self.fit.band("coefficients").mean
        return (reward - explained) / self.fit.model.temperature

    @cached_property
    def _lapse(self) -> np.ndarray:
        return self.fit.policy_lapses()[self._draws]

    @cached_property
    def _roots(self) -> np.ndarray:
        """(D, V, m) from standard points. Symmetric roots move smoothly from draw to draw."""
        population = self._population
        assert population is not None
        axes, sds, _ = np.linalg.svd(population.drawn.root[self._draws])
        return axes * sds[:, None] @ axes.mT @ population.loading[:, population.varying].T

    @cached_property
    def _points(self) -> tuple[np.ndarray, np.ndarray]:
        """Standard normal ones: (versions, P, V) for the small rule, and (1, many, V)."""
        from scipy.stats import qmc

        if not (size := self._roots.shape[1]):
            return np.zeros((VERSIONS, 1, 0)), np.zeros((1, 1, 0))
        engine = qmc.Sobol(size, rng=np.random.default_rng([self.fit.settings.seed, 39]))
        points = ndtri(engine.random(MANY_POINTS) + 0.5 / 2**engine.bits)
        return points[: VERSIONS * POINTS].reshape(VERSIONS, POINTS, size), points[None]

    @property
    def _crowd_size(self) -> int:
        assert self._population is not None
        return self._population.n_types * self._points[0].shape[1]


def _expected(
    crowd: Crowd,
    noise: np.ndarray | None = None,
    *,
    offers: Offers,
    rows: np.ndarray,
    slopes: np.ndarray | None,
) -> Expected:
    """On the occasions in `rows`. `noise` (D, A, n) is added to their logits."""
    available, features = offers.available[rows], offers.features[rows]
    # A level that all the alternatives share, such as a date, would cost digits.
    first = available.argmax(axis=1)
    if offers.matrix is None:
        logits = crowd.logits(features - features[np.arange(len(rows)), first, None])
    else:
        logits = crowd.sparse_logits(rows_of(offers.matrix, rows, available.shape[1]), len(rows))
    if noise is not None:
        logits += noise[..., None, None]
    if not available.all():
        # An occasion with nothing on offer keeps one logit, and gets no chances below.
        is_out = ~available & (np.arange(available.shape[1]) != first[:, None])
        logits[:, is_out.T] = -np.inf
    logits -= logits.max(axis=1, keepdims=True)
    policy = np.exp(logits, out=logits)
    policy /= policy.sum(axis=1, keepdims=True)
    meant = 1 - crowd.lapse[:, None, None]
    by_type = policy.mean(axis=4)
    chances = meant * np.sum(by_type * crowd.shares[:, None], axis=3).mT
    slips = (1 - meant) / np.maximum(available.sum(axis=1, keepdims=True), 1)
    chances = (chances + slips) * available
    if slopes is None:
        return Expected(chances, np.zeros((len(chances), 1, 1)))
    # The logit's derivative: p_j (1[j = k] - p_k) times the slope of k's utility.
    sizes = (offers.sizes * offers.weights)[rows, None] * crowd.shares
    pulls = crowd.logits(slopes[rows]) * policy
    pulls *= sizes[:, None, ..., None] / policy.shape[4]
    policy, pulls = (each.reshape(*each.shape[:2], -1) for each in (policy, pulls))
    own = pulls.sum(axis=2)[..., None] * np.eye(available.shape[1])
    return Expected(chances, meant * (own - policy @ pulls.mT))
