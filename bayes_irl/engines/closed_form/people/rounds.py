"""Fit the population and the shared residual in turn, until neither moves the other."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from bayes_irl.engines.closed_form.people.departures import (
    ALWAYS_CORRELATED,
    are_correlated,
    start_covariates,
)
from bayes_irl.engines.closed_form.people.exact_types import ExactTypes, settled
from bayes_irl.engines.closed_form.people.expansion import PeopleProblem
from bayes_irl.engines.closed_form.people.lapses import at_likeliest_lapse
from bayes_irl.engines.closed_form.people.latent_types import search_types
from bayes_irl.engines.closed_form.people.layout import LocationPrior, Parameters, PeopleLayout
from bayes_irl.engines.closed_form.people.persons import Integrator, PersonSites
from bayes_irl.engines.closed_form.people.pooled import Loadings, Pooled
from bayes_irl.engines.closed_form.people.screen import Screen
from bayes_irl.engines.closed_form.people.search import Estimate, Tick, find_centre
from bayes_irl.engines.closed_form.people.surface import Surface, logit_table
from bayes_irl.errors import EndlessError, SolveError
from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.softmax import log_softmax
from bayes_irl.memory import require_memory
from bayes_irl.model.terms.people import PersonEffects

MOST_ROUNDS, MOST_HALVINGS = 6, 12
BREAKDOWNS = (np.linalg.LinAlgError, SolveError)
# What a round may leave for the last: in posterior sds, a move of the coefficients, and one of the
# residual that its offsets still ask for. Each round moves a fraction as far as the one before.
SETTLED, RESIDUAL_SETTLED = 1.0, 2.0
# Past this many, coefficients that all people share only follow, as the residual does.
MOST_OWN = 30
# The exact solves behind a surface, for one moving coefficient and for each one more.
ANCHORS, MORE_ANCHORS = 14, 10
# Of their logits, and of the slopes in each direction, that a round holds at its peak.
COPIES = 8
# The anchors lie this many times as far out as the people, and in the first round further still.
REACH, FIRST_REACH = 1.4, 1.8
# Of the distance between types: how far the anchors lie around each, so as to fix the slopes there.
AROUND_TYPES = 0.15
# In the pooled fit's sds: how far the move from its mode to its mean is taken to hold.
TILT_REACH = 3.0


@dataclass(frozen=True, eq=False)
class Round:
    pooled: Pooled
    given: np.ndarray | float  # the offsets under which that was fitted
    directions: Loadings
    own: np.ndarray  # the positions of the coefficients that start a location
    anchors: np.ndarray
    estimate: Estimate

    @cached_property
    def mean(self) -> np.ndarray:
        """The population's mean location, less the pooled fit's."""
        found = self.estimate.expansion
        layout = found.problem.layout
        return layout.mean(found.at)[0] - layout.prior.origin

    @property
    def coefficients(self) -> np.ndarray:
        return self.pooled.coefficients + self.directions.coefficients @ self.mean

    @cached_property
    def offset(self) -> np.ndarray:
        """(n, A) the log policy of each state's visitors, less that of the mean person."""
        pooled, available = self.pooled, self.pooled.available
        visitors = self.estimate.expansion.expected_counts().reshape(available.shape)
        own = pooled.at(pooled.solve(self.directions.rewards @ self.mean[:, None]))[..., 0]
        offset = log_softmax(np.log(visitors + TINY), available) - log_softmax(own, available)
        # Where no one came, the mean person's policy stands, as it does if a chance underflowed.
        return offset * (visitors > 0)

    @property
    def root(self) -> np.ndarray:
        """(own, any) of the covariance within a type, with what the covariates add."""
        at, varying = self.estimate.expansion.at, self.estimate.expansion.problem.layout.varying
        shifts = at.locations[at.n_types + 1 :, : len(self.own)]
        return np.hstack([np.eye(len(self.own))[:, varying] @ at.root, shifts.T])

    def unsettled(self, before: np.ndarray) -> float:
        """Past 1, another round is needed. The last one's coefficients were those `before`."""
        pooled, (found, quadratic, _) = self.pooled, self.estimate
        layout, moves = found.problem.layout, [0.0]
        if pooled.has_residual:
            change = pooled.centred((self.offset - self.given)[..., None])
            length = pooled.information(change, change - pooled.unabsorbed(change)).item()
            moves.append(np.sqrt(abs(length)) / RESIDUAL_SETTLED)
        if pooled.is_linear and len(self.own) == len(before):
            return max(moves)
        loading = self.directions.coefficients @ layout.mean(found.at)[1]
        variances = np.diag(loading @ quadratic.covariances(found.at.root[None])[0] @ loading.T)
        sds = np.sqrt(np.maximum(variances, np.diag(pooled.covariance)))
        moves.append(np.max(np.abs(self.coefficients - before) / sds) / SETTLED)
        spreads = np.linalg.norm(self.root[layout.moving], axis=1)
        return max(*moves, np.max(spreads / self.anchors.std(axis=0)))


def fit_population(
    screen: Screen, effects: PersonEffects, covariates: np.ndarray, seed: int, tick: Tick
) -> Round:
    """`covariates` (N, Z) are standardised."""
    varying = screen.varying if effects.varying is None else effects.varying
    anchors = 0 if screen.pooled.is_linear else ANCHORS + MORE_ANCHORS * len(varying)
    size = screen.pooled.available.size * COPIES * (anchors + 3 * len(varying))
    require_memory(size, "Fitting people who differ", "Name fewer in `People(varying=...)`.")
    if effects.correlated is None and screen.repeats(varying):
        # Opposite spreads of any size would cancel, and the search would wander along them.
        effects = replace(effects, correlated=False)
    if (correlated := effects.correlated) is None:
        correlated = len(varying) <= ALWAYS_CORRELATED
    rounds = _Rounds(screen, effects, covariates, correlated, seed, tick)
    try:
        last = rounds.first()
    except BREAKDOWNS as error:
        raise SolveError(
            "How people differ could not be fitted, as happens when their choices are all but "
            "deterministic. Name fewer features in `People(varying=...)`, or pass `people=None`."
        ) from error
    unsettled = last.unsettled(screen.pooled.coefficients)
    if effects.types != 1 and not screen.pooled.is_linear:
        unsettled = np.inf  # the first anchors knew nothing of the types
    sound = last
    for _ in range(MOST_ROUNDS - 1):
        if not rounds.widen(last) and unsettled < 1:
            break
        try:
            before, last = last.coefficients, rounds.after(last)
        except BREAKDOWNS:
            unsettled = np.inf
            break
        unsettled = last.unsettled(before)
        if last.estimate.converged or not sound.estimate.converged:
            sound = last
    if sound is not last:
        # An earlier round is biased, but unlike a failed search it cannot be far out.
        last, unsettled = sound, np.inf
    converged = last.estimate.converged and unsettled < 2
    return replace(last, estimate=last.estimate._replace(converged=bool(converged)))


@dataclass(eq=False)
class _Rounds:
    screen: Screen
    effects: PersonEffects
    covariates: np.ndarray  # the user's, and then any of the first states
    correlated: bool
    seed: int
    tick: Tick
    has_starts: bool = False
    lapse: float = 0.0  # the people's own, once one has been found

    @cached_property
    def varying(self) -> np.ndarray:
        """As positions among the coefficients, like `moving` and `own`."""
        return self.screen.varying if self.effects.varying is None else self.effects.varying

    @cached_property
    def moving(self) -> np.ndarray:
        return self.varying if self.effects.types == 1 else np.arange(len(self.effects.units))

    @cached_property
    def own(self) -> np.ndarray:
        count = len(self.screen.pooled.coefficients)
        return np.arange(count) if count <= MOST_OWN else self.moving

    def first(self) -> Round:
        pooled, spreads = self.screen.pooled, self.screen.spreads
        centre = pooled.coefficients[self.moving]
        anchors = self._anchors(centre[None], FIRST_REACH * np.diag(spreads[self.moving]))
        problem, directions = self._problem(pooled, [], anchors, 1)
        at = problem.layout.start(problem.layout.prior.origin[None], np.diag(spreads[self.varying]))
        if self.effects.types != 1:
            reach = np.zeros(len(directions.precision))
            reach[problem.layout.moving] = spreads[self.moving]
            rng = np.random.default_rng([self.seed, 31])
            found = search_types(_unspread(problem), reach, self.effects.types, rng, self.tick)
            problem = replace(problem, layout=replace(problem.layout, n_types=found.n_types))
            # The types have taken up some of the spread.
            at = found._replace(root=at.root / 2)
        try:
            estimate = self._centre(pooled, problem, at, None)
        except BREAKDOWNS:
            if not self.effects.is_optional:
                raise
            # No one asked for people, so the fit goes on from the start, and warns.
            start = problem.expand(at, None, 1)
            estimate = Estimate(start, start.quadratic(), False)
        return Round(pooled, 0.0, directions, self.own, anchors, estimate)

    def widen(self, last: Round) -> bool:
        """Bring in what the `last` round plainly lacked, and say whether there was any."""
        found, before = last.estimate.expansion, (self.correlated, self.has_starts)
        if self.effects.correlated is None and not self.correlated:
            self.correlated = are_correlated(found)
        if not self.has_starts:
            starts = start_covariates(last.pooled, found, self.moving)
            self.covariates, self.has_starts = np.hstack([self.covariates, starts]), starts.size > 0
        return (self.correlated, self.has_starts) != before

    def after(self, last: Round) -> Round:
        found, count = last.estimate.expansion, len(self.own)
        pooled, layout = last.pooled.refit(last.offset), found.problem.layout
        # The new pooled fit holds the mean, and the types keep their places around it.
        shift = pooled.coefficients[self.own] - layout.mean(found.at)[0][:count]
        types = found.at.types()[:, :count] + shift
        anchors = self._anchors(types[:, layout.moving], REACH * last.root[layout.moving])
        changes = [pooled.centred(last.offset[..., None])]
        problem, directions = self._problem(pooled, changes, anchors, len(types))

        def carried(values: np.ndarray) -> np.ndarray:
            """The residual has new directions, along which nothing has moved yet."""
            more = len(directions.precision) - count
            return np.pad(values[..., :count], [(0, 0)] * (values.ndim - 1) + [(0, more)])

        at = problem.layout.start(carried(types), found.at.root)
        shifts = found.at.locations[len(types) + 1 :]
        at.locations[len(types) + 1 :][: len(shifts)] = carried(shifts)
        at.shares[: len(found.at.shares)] = found.at.shares
        anchor, slope, precision = found.persons.sites
        sites = PersonSites(carried(anchor[..., :count] + shift), slope, carried(precision))
        estimate = self._centre(pooled, problem, at, sites)
        return Round(pooled, last.offset, directions, self.own, anchors, estimate)

    def _centre(
        self, pooled: Pooled, problem: PeopleProblem, at: Parameters, sites: PersonSites | None
    ) -> Estimate:
        estimate = find_centre(problem, at, sites, self.tick)
        if pooled.learns_lapse:
            estimate = at_likeliest_lapse(estimate, self.tick)
            self.lapse = estimate.expansion.problem.integrator.lapse
        return settled(estimate)

    def _anchors(self, types: np.ndarray, root: np.ndarray) -> np.ndarray:
        """Points (G, m) that cover people around `types` (T, m), with a covariance's `root`."""
        count, size = types.shape
        covariance = root @ root.T + AROUND_TYPES**2 * np.diag(np.ptp(types, axis=0) ** 2)
        covariance += self.screen.pooled.covariance[np.ix_(self.moving, self.moving)]
        total = max(ANCHORS + MORE_ANCHORS * (size - 1), 2 * count * (size + 1))
        levels = qmc.Halton(size, rng=np.random.default_rng([self.seed, 32])).random(total // 2)
        half = ndtri(levels) @ np.linalg.cholesky(covariance).T
        around = types[np.arange(len(half)) % count]
        return np.vstack([types, around + half, around - half])

    def _problem(
        self, pooled: Pooled, changes: list[np.ndarray], anchors: np.ndarray, n_types: int
    ) -> tuple[PeopleProblem, Loadings]:
        """The residual may follow the coefficients, the spreads, and any further `changes`."""
        own, widths = self.own, self.effects.widths
        moving, varying = (np.searchsorted(own, each) for each in (self.moving, self.varying))
        changes = [pooled.slopes[..., self.moving], self.screen.offsets(self.moving), *changes]
        directions = pooled.directions(own, np.concatenate(changes, axis=2))
        size, paid = len(directions.precision), pooled.columns[:, self.moving]
        origin = np.pad(pooled.coefficients[own], (0, size - len(own)))
        is_exact = not (pooled.is_linear or len(varying) or pooled.tangent is None)
        if pooled.is_linear or is_exact:
            logits = pooled.solve(np.zeros((len(paid), 1)))
            surface = Surface(np.hstack([logits, directions.logits]), origin)
        else:
            anchors, logits = _solved(pooled, paid, origin[moving], anchors)
            weights = np.sqrt(pooled.expected / pooled.expected.sum())[..., None]
            weighed = (weights * pooled.centred(pooled.at(logits))).reshape(-1, len(anchors))
            surface = Surface(np.hstack([logits[:, :1], directions.logits]), origin)
            surface = surface.bent(moving, anchors, logits, weighed)
        table = logit_table(pooled.at(surface.vectors), pooled.available)
        table = table.astype(pooled.panel.dtype)
        lapse = self.lapse or pooled.lapse
        integrator = Integrator(pooled.panel, surface, table, varying, self.seed, lapse)
        if is_exact:
            integrator = ExactTypes.of(integrator, pooled, directions)
        sampling = np.zeros((size, size))
        sampling[np.ix_(moving, moving)] = np.cov(anchors.T) / REACH**2 / pooled.panel.weights.sum()
        gradient, tilt, most = _prior_gradient(pooled, directions, len(own), sampling)
        differences = np.ones(size)
        differences[moving] = widths.types[self.moving]
        prior = LocationPrior(origin, gradient, directions.precision, differences, tilt, most)
        layout = PeopleLayout(
            self.covariates, pooled.panel.weights, n_types, moving, varying, prior
        )
        spreads = widths.spreads[self.varying]
        return PeopleProblem(integrator, layout, spreads, self.correlated), directions


def _solved(
    pooled: Pooled, paid: np.ndarray, centre: np.ndarray, anchors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The anchors and their logits. One under which a cycle pays moves in towards the `centre`."""
    with suppress(EndlessError):
        return anchors, pooled.solve(paid @ (anchors - centre).T)
    if len(anchors) > 1:
        places, logits = zip(
            *(_solved(pooled, paid, centre, x[None]) for x in anchors), strict=True
        )
        return np.vstack(places), np.hstack(logits)
    for share in 0.5 ** np.arange(1, MOST_HALVINGS):
        with suppress(EndlessError):
            return centre + share * (anchors - centre), pooled.solve(
                share * paid @ (anchors - centre).T
            )
    raise SolveError("The mean person's values are all but infinite.")


def _unspread(problem: PeopleProblem) -> PeopleProblem:
    none = np.arange(0)
    integrator = replace(problem.integrator, varying=none)
    layout = replace(problem.layout, varying=none)
    return PeopleProblem(integrator, layout, np.zeros(0), False)


def _prior_gradient(
    pooled: Pooled, directions: Loadings, count: int, sampling: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """At the pooled fit, in a location whose first `count` parts are coefficients.

    It balances the likelihood's there, so that with no spread the fit stays. Beyond the prior's own
    it thus holds what took that fit from its mode to its mean. That part is weakened, so as to move
    a mean that has the further variance `sampling` no further. It is returned too, with its reach.
    """
    slopes, prior = pooled.centred(pooled.at(directions.logits)), pooled.prior
    gradient = -np.tensordot(pooled.likelihood.score(pooled.policy), slopes, 2)
    own = (prior.root @ (prior.mean - pooled.coefficients)) @ (prior.root @ directions.coefficients)
    beyond = (gradient - own) * (np.arange(len(own)) < count)
    information = pooled.information(slopes, slopes) + directions.precision
    tilt = np.linalg.solve(np.eye(len(own)) + information @ sampling, beyond)
    sd = np.sqrt(abs(tilt @ np.linalg.lstsq(information, tilt)[0]))
    return gradient - beyond + tilt, tilt, float(1 + TILT_REACH * sd)
