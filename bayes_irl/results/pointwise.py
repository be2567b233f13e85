"""ArviZ's groups over the observations: their log likelihood, their replicas, and themselves."""

from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
import xarray as xr
from scipy import sparse

from bayes_irl.engines.fit import Fit
from bayes_irl.engines.panelists import Panelists, log_likelihood_draws
from bayes_irl.errors import InputError
from bayes_irl.linalg.softmax import log_softmax
from bayes_irl.memory import require_memory
from bayes_irl.progress import progress_bar
from bayes_irl.results.lazy import deferred_dataset, plain_labels
from bayes_irl.spaces.basis.log import thin
from bayes_irl.spaces.survey import ChoiceRows, StateList

CHOICES, PEOPLE = ("chain", "draw", "choice"), ("chain", "draw", "person")
# ArviZ has no weights for observations, so a long log is sampled to keep its arrays small.
MOST_CHOICES = 10_000
# The values that are worked on at a time.
PIECE_VALUES = 4_000_000
type Pointwise = Literal["choice", "person"]
# Values (draws, observations), each batch after its positions among the draws.
type Batches = Iterator[tuple[np.ndarray, np.ndarray]]


class Observations:
    """The `state` and `action` of every choice, or in a long log of `MOST_CHOICES` random ones.

    The sample depends on the log alone, so that any two fits of it can be compared. The unit is
    one choice: leaving out a state's whole count would ask another question.
    """

    def __init__(self, fit: Fit, shown: StateList, leading: tuple[int, int]) -> None:
        assert fit.demos is not None and shown.counts is not None
        self.survey, labels, self.available = fit.survey, fit.survey.labels(shown), shown.available
        # The choices lie end to end, pair after pair.
        states, actions = fit.survey.in_log_order(fit.demos)
        self._pairs = (states[:, None] * fit.space.n_actions + actions).ravel()
        ends = np.cumsum(shown.counts.ravel()[self._pairs])
        total = max(round(ends[-1]), 1)
        chosen = np.random.default_rng(0).choice(total, min(total, MOST_CHOICES), replace=False)
        self._places = (np.sort(chosen) + 0.5) * ends[-1] / total
        pairs = self._pairs[np.searchsorted(ends, self._places)]
        self.state, self.action = np.divmod(pairs, fit.space.n_actions)
        self.shape = (*leading, len(pairs))
        axes = dict(zip(CHOICES, map(np.arange, self.shape), strict=True))
        self.coordinates = xr.Dataset(
            coords=axes | {"choice_state": ("choice", plain_labels(labels)[self.state])},
            attrs={"choices_in_log": len(fit.demos)},
        )
        self.observed = self.coordinates.drop_dims(CHOICES[:2]).assign(
            chosen=("choice", self.action)
        )

    def rows(self) -> ChoiceRows:
        """The row of the log that each comes from, which tells who made it."""
        rows, rank = self.survey.sample(), np.zeros(self.available.size, int)
        rank[self._pairs] = np.arange(len(self._pairs))
        order = np.lexsort([rows.person, rank[rows.pair]])
        return rows.take(order[np.searchsorted(np.cumsum(rows.weight[order]), self._places)])

    def simulate(self, policy: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """An action's position (draws, choices) for each choice, from its policy (A, draws)."""
        edges = np.cumsum(policy * self.available[self.state, :, None], axis=1)
        level = rng.random(edges[:, -1:].shape) * edges[:, -1:]
        return np.sum(edges[:, :-1] <= level, axis=1).T


def observation_groups(
    fit: Fit, shown: StateList, leading: tuple[int, int], unit: Pointwise | None
) -> dict[str, xr.Dataset]:
    """By default the log likelihood's `unit` depends on the log alone, so that its fits compare."""
    assert fit.demos is not None
    seen, log = Observations(fit, shown, leading), fit.demos.to_log()
    rng, choices = np.random.default_rng([fit.settings.seed, 7]), np.arange(seen.shape[2])
    if unit == "person" and fit.demos.n_people < 2:
        raise InputError(
            "Leaving out a person takes a log of several. Name the column that says who chose in "
            "`person`, or that of the episodes in `episode`."
        )

    def by_choice(values: Callable[[np.ndarray], np.ndarray], dtype: type) -> xr.Dataset:
        def batches() -> Batches:
            return ((positions, values(logs)) for positions, logs in _log_policies(fit, seen))

        return _group(fit, CHOICES, seen.coordinates, batches, dtype)

    if unit == "person" or (unit is None and log.person is not None and fit.demos.n_people > 1):
        people = thin(fit.demos.n_people, MOST_CHOICES)
        coordinates = seen.coordinates.drop_dims("choice").assign_coords(
            person=plain_labels(fit.demos.people[people])
        )
        coordinates.attrs["people_in_log"] = fit.demos.n_people
        likelihood = _group(
            fit, PEOPLE, coordinates, lambda: _by_person(fit.unsampled, people), float
        )
    else:
        likelihood = by_choice(lambda logs: logs[choices, seen.action].T, float)
    return {
        "log_likelihood": likelihood,
        "posterior_predictive": by_choice(lambda logs: seen.simulate(np.exp(logs), rng), int),
        "observed_data": seen.observed,
    }


def _group(
    fit: Fit,
    dimensions: tuple[str, ...],
    coordinates: xr.Dataset,
    batches: Callable[[], Batches],
    dtype: type,
) -> xr.Dataset:
    def collect() -> np.ndarray:
        count, size = fit.settings.n_draws, coordinates.sizes[dimensions[2]]
        what = f"Holding every draw of each {dimensions[2]}"
        require_memory(count * size, what, "Lower `draws`.")
        held: np.ndarray = np.empty((count, size), dtype)
        with progress_bar("Drawing", count, "draws", fit.settings.progress) as bar:
            for positions, values in batches():
                held[positions] = values
                bar.update(len(positions))
        return held.reshape(fit.settings.chains, -1, size)

    return deferred_dataset({"chosen": (dimensions, collect)}, coordinates, dtype)


def _log_policies(fit: Fit, seen: Observations) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches (choices, A, draws) of the policy of whoever made each choice."""
    state, rng = seen.state, np.random.default_rng([fit.settings.seed, 39])
    if fit.population is None:
        yield from ((positions, logs[state]) for positions, logs in _pieces(fit, seen))
        return
    people, available = fit.panelists(seen.rows()), seen.available[state]
    shared = _Shared(fit)
    for positions, logs in _pieces(fit, seen):
        own = [part for _, part in people.logits(people.locations(len(positions), rng)[0])]
        yield positions, log_softmax(np.concatenate(own) + shared.moves(logs)[state], available)


def _pieces(fit: Fit, seen: Observations) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The fit's `log_policies`, in batches that can be held at every choice."""
    size = 1 + PIECE_VALUES // (seen.shape[2] * fit.space.n_actions)
    for positions, logs in fit.log_policies():
        for start in range(0, len(positions), size):
            yield positions[start : start + size], logs[..., start : start + size]


def _by_person(fit: Fit, people: np.ndarray) -> Batches:
    """Of all of each one's choices, with their own coefficients integrated out, times a weight."""
    rows = fit.survey.sample()
    shape = rows.person.max() + 1, rows.states.available.size
    counts = sparse.csr_array((rows.times, (rows.person, rows.pair)), shape)[people]
    weights = (np.bincount(rows.person, rows.weight) / np.bincount(rows.person, rows.times))[people]
    if fit.population is None:
        for positions, logs in fit.log_policies():
            yield positions, weights * (counts @ logs.reshape(shape[1], -1)).T
        return
    shared, actions = _Shared(fit), fit.space.n_actions
    pairs = rows.state[:, None] * actions + np.arange(actions)
    expected = (
        (rows.times[:, None] * shared.own).ravel(),
        (rows.person.repeat(actions), pairs.ravel()),
    )
    errors = counts - sparse.csr_array(expected, shape)[people]
    changes = np.empty((fit.settings.n_draws, len(people)))
    for positions, logs in fit.log_policies():
        changes[positions] = (errors @ shared.moves(logs).reshape(shape[1], -1)).T
    # The residual's part, to second order as the population's is.
    changes -= changes.mean(axis=0) + changes.var(axis=0) / 2
    positions = np.arange(len(changes))
    own = log_likelihood_draws(fit.population, people)[positions % fit.population.n_draws]
    yield positions, weights * (own + changes)


class _Shared:
    """The part of each draw that the population's parameters leave out: most of the residual."""

    def __init__(self, fit: Fit) -> None:
        rows = fit.survey.sample()
        self.people: Panelists = fit.panelists(rows)
        self.own = self.people.policies(np.random.default_rng([fit.settings.seed, 38])).mean
        few, available = fit.thinned(), rows.states.available
        self.centre = np.zeros(available.shape)
        for _, logs in few.log_policies():
            self.centre += logs.sum(axis=2) / few.settings.n_draws
        self.visitors = rows.by_state(self.own, np.exp(self.centre) * available)

    def moves(self, log_policies: np.ndarray) -> np.ndarray:
        """From the mean person's (n, A, J), to changes in everybody's logits."""
        return self.people.beyond_locations(log_policies - self.centre[..., None], self.visitors)
