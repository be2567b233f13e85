"""NUTS on a model with people, and its draws as a `Population`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax

from bayes_irl.engines.closed_form.people.layout import Parameters
from bayes_irl.engines.closed_form.people.outcome import Outcome
from bayes_irl.engines.nuts.chance_whitening import with_chances
from bayes_irl.engines.nuts.people_inputs import places_of, require_room, with_likelihood
from bayes_irl.engines.nuts.people_whitening import PeopleWhitening
from bayes_irl.engines.nuts.sampler import Whitening, sample_nuts
from bayes_irl.engines.population import BY_PERSON, Population
from bayes_irl.engines.settings import Settings
from bayes_irl.engines.sites import Chains
from bayes_irl.model.model import Model
from bayes_irl.model.numpyro_model import Inputs
from bayes_irl.model.numpyro_people import SCOPE


def sample_people(
    inputs: Inputs,
    whitening: Whitening,
    outcome: Outcome | None,
    model: Model,
    settings: Settings,
    tables: Mapping[str, np.ndarray] = {},
) -> tuple[Chains, Population | None]:
    """As `sample_nuts` on a pooled fit, but with any people that the closed form brought in.

    `tables` holds the closed form's posterior of each of the chances that `inputs` learns.
    """

    def sample(inputs: Inputs, whitening: Whitening) -> Chains:
        return sample_nuts(inputs, with_chances(whitening, inputs, tables), settings)

    if outcome is None or outcome.population is None:
        return sample(inputs, whitening), None
    pooled, population, correction = outcome
    assert population is not None and correction is not None and model.people is not None
    require_room(population, pooled, settings.chains, settings.draws)
    inputs = with_likelihood(inputs, population, pooled, model.people.widths)
    chains = sample(inputs, PeopleWhitening.of(whitening, inputs, population, pooled, correction))
    return chains, sampled_population(population, chains, model.temperature)


def sampled_population(population: Population, chains: Chains, temperature: float) -> Population:
    """The closed form's `population`, with NUTS's draws in place of its own."""

    def site(name: str) -> np.ndarray:
        return chains.sites[f"{SCOPE}drawn_{name}"]

    count, places = population.n_types, places_of(population)
    membership, own = (site(name)[:, : len(population.people)] for name in ("membership", "own"))
    order = _matched(population, membership)
    types = np.take_along_axis(site("types"), order[..., None], axis=1)
    location, effects = site("location"), site("effects")
    locations = np.zeros((len(location), *population.centre.locations.shape))
    locations[:, :count, places] = location[:, None, places] + types
    locations[:, count] = location
    locations[:, count, places] = 0
    locations[:, count + 1 :, population.varying] = effects
    logits = np.take_along_axis(site("share_logits"), order[:, None], axis=2)
    found = replace(population, drawn=Parameters(locations, logits, site("root")))

    levels = np.random.default_rng([population.seed, 36]).random((*own.shape[:2], 1))
    kind = np.sum(np.cumsum(membership, axis=2)[..., :-1] < levels, axis=2)
    draws, people = np.arange(len(kind))[:, None], np.arange(kind.shape[1])
    centres = site("types") + chains.coefficients[:, None, population.moving] / temperature
    # A coefficient at a time and with the draws last, since one more copy of these may not fit.
    persons = np.empty((len(people), len(places), len(draws)))
    for place in range(len(places)):
        persons[:, place] = centres[draws, kind, place].T
    for number, place in enumerate(np.searchsorted(places, population.varying)):
        persons[:, place] += own[draws, people, kind, number].T
    by_person = {
        "person_coefficients": np.moveaxis(persons, -1, 0),
        "membership": np.take_along_axis(membership, order[:, None], axis=2),
    }
    sampled = {
        name: np.moveaxis(by_person[name], 0, -1) if name in BY_PERSON else found.draws(name)
        for name in found.axes
    }
    if found.correlated:
        # Round-off on the diagonal would pass for chains that move.
        sampled["correlation"][np.diag_indices(len(found.varying))] = 1
    # In the order that a file keeps, so that a loaded fit's sums round alike.
    return replace(
        found, sampled={name: np.ascontiguousarray(each) for name, each in sampled.items()}
    )


def _matched(population: Population, membership: np.ndarray) -> np.ndarray:
    """(J, T) each draw's types, in the order of the closed form's that have the same members."""
    prior = population.centre.log_shares(population.covariates)
    central = softmax(prior + population.log_likelihood, axis=1) * population.weights[:, None]
    overlaps = central.T @ membership
    return np.array([linear_sum_assignment(each, maximize=True)[1] for each in overlaps])
