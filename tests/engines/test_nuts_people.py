import jax
import numpy as np
import pandas as pd
import pytest
from jax.flatten_util import ravel_pytree
from numpyro import distributions, handlers
from numpyro.infer.util import log_density
from scipy import stats
from scipy.linalg import helmert
from scipy.special import log_expit, log_softmax, logsumexp, softmax

import bayes_irl as birl
from bayes_irl import memory
from bayes_irl.engines.nuts import people_sampler, sampler
from bayes_irl.engines.sites import Chains
from bayes_irl.model.numpyro_model import reward_model
from bayes_irl.model.numpyro_people import Guide
from tests.dense import random_mdp, value_iteration

pytestmark = [
    pytest.mark.filterwarnings("ignore::bayes_irl.FitWarning"),
    pytest.mark.usefixtures("quick_compilation"),
]
PEOPLE, TEMPERATURE = 12, 1.5
COVARIATES = pd.DataFrame({"age": np.arange(PEOPLE) ** 2.0})


def panel(discount, weights=None):
    """The arguments of `fit`, the features (S, A, 2), and each person's counts (N, S, A)."""
    rng = np.random.default_rng(3)
    mdp = random_mdp(rng, 5, discount=discount, irregular=True, temperature=TEMPERATURE)
    features, counts = rng.normal(size=(5, 3, 2)), np.zeros((PEOPLE, 5, 3), int)
    for person, own in enumerate(counts):
        coefficients = [1.0, -1.0] + np.array([1.2, 0.8]) * (-1) ** person + rng.normal(0, 0.4, 2)
        policy = np.exp(value_iteration(mdp, features @ coefficients)[0])
        for state in rng.choice(4, 1 + person % 4, replace=False):
            own[state] = rng.multinomial(25, policy[state] / policy[state].sum())
    person, state, action = counts.nonzero()
    frame = pd.DataFrame({"who": person, "state": state, "action": action, "n": counts[counts > 0]})
    more = {} if weights is None else {"weight": "weight"}
    frame["weight"] = 1.0 if weights is None else weights[person]
    demos = birl.Demonstrations(frame, person="who", count="n", **more)
    return (demos, mdp, {"a": features[..., 0], "b": features[..., 1]}), features, counts


@pytest.fixture
def prepared(monkeypatch):
    """Runs `fit` up to the sampler, and gives the model's inputs and the whitening."""

    def stop(inputs, whitening, settings):
        raise StopIteration(inputs, whitening)

    def prepare(*arguments, **options):
        with pytest.raises(StopIteration) as stopped:
            birl.fit(*arguments, method="nuts", **options)
        return stopped.value.args

    monkeypatch.setattr(people_sampler, "sample_nuts", stop)
    with jax.enable_x64(True):
        yield prepare


def log_likelihood(mdp, features, coefficients, counts, lapse=0.0):
    policy = np.exp(value_iteration(mdp, features @ coefficients)[0][mdp.available])
    offered = mdp.available.sum(axis=1)[mdp.available.nonzero()[0]]
    return counts[mdp.available] @ np.log((1 - lapse) * policy + lapse / offered)


def standardised(weights):
    age = COVARIATES["age"].to_numpy() - np.average(COVARIATES["age"], weights=weights)
    return age / np.sqrt(np.average(age**2, weights=weights))


def density_at(inputs, points):
    density = jax.jit(lambda sites, inputs: log_density(reward_model, (inputs,), {}, sites)[0])
    return np.array([density(each, inputs) for each in points])


@pytest.mark.parametrize("lapse", [0.0, 0.1])
@pytest.mark.slow
def test_weighted_types_have_the_density_of_an_exact_solve_for_each(prepared, lapse):
    arguments, features, counts = panel(0.9, weights=np.arange(1.0, PEOPLE + 1))
    options = {"residual": None, "people": birl.People(types=2, covariates=COVARIATES)}
    options["lapse"] = lapse
    inputs, _ = prepared(*arguments, coefficient_prior=distributions.Normal(0, 2), **options)
    widths = birl.fit(*arguments, **options)._fit.model.people.widths.types
    weights, rng = arguments[0].to_log().people.weights, np.random.default_rng(0)
    shapes = {"coefficients": 2, "people/types": (1, 2), "people/share_logits": (2, 1)}
    points = [{name: rng.normal(size=shape) for name, shape in shapes.items()} for _ in range(3)]

    def by_hand(mean, contrast, logits):
        types, logits = helmert(2).T @ contrast, logits @ helmert(2)
        log_shares = log_softmax(logits[0] + np.outer(standardised(weights), logits[1]), axis=1)
        shares = np.average(np.exp(log_shares), axis=0, weights=weights)
        own = mean + TEMPERATURE * (types - shares @ types)
        each = [[log_likelihood(arguments[1], features, t, n, lapse) for t in own] for n in counts]
        prior = np.sum((types / widths) ** 2) + np.sum(logits**2) / 4 + np.sum(mean**2) / 4
        return weights @ logsumexp(log_shares + each, axis=1) - prior / 2

    assert np.ptp(density_at(inputs, points) - [by_hand(*each.values()) for each in points]) < 1e-6


@pytest.mark.parametrize(("discount", "tolerance"), [(0.0, 1e-6), (0.9, 0.2)])
def test_a_spread_has_the_density_of_an_exact_solve_for_each_person(prepared, discount, tolerance):
    """With a discount, the surface interpolates between exact solves."""
    arguments, features, counts = panel(discount)
    options = {"residual": None, "people": birl.People(correlated=True, covariates=COVARIATES)}
    inputs, _ = prepared(*arguments, coefficient_prior=distributions.Normal(0, 2), **options)
    widths, rng = birl.fit(*arguments, **options)._fit.model.people.widths, np.random.default_rng(0)
    (task,) = inputs.tasks
    # Without a guide, the noise is u itself.
    unguided = task.people._replace(guide=Guide(*(0 * part for part in task.people.guide)))
    points = [
        {
            "coefficients": np.array([1.0, -1.0]) + rng.normal(0, 0.2, 2),
            "people/effects": rng.normal(0, 0.1, (1, 2)),
            "people/spreads": rng.uniform(0.3, 0.6, 2),
            "people/correlation_root": np.array([[1, 0], [np.cos(angle), np.sin(angle)]]),
            "people/noise": rng.normal(size=(PEOPLE, 2)),
        }
        for angle in (0.5, 0.7, 0.9)
    ]

    def by_hand(mean, effects, spreads, correlation_root, noise):
        own = standardised(None)[:, None] @ effects + spreads * (noise @ correlation_root.T)
        pairs = zip(mean + TEMPERATURE * own, counts, strict=True)
        total = sum(log_likelihood(arguments[1], features, *each) for each in pairs)
        total += stats.t.logpdf(spreads, 4, scale=widths.spreads).sum()
        return (
            total - sum(np.sum(each**2) for each in (mean / 2, effects / widths.types, noise)) / 2
        )

    ours = density_at(inputs._replace(tasks=(task._replace(people=unguided),)), points)
    assert np.ptp(ours - [by_hand(*each.values()) for each in points]) < tolerance


def test_the_guide_weighs_its_draws_back_to_a_standard_normal():
    rng = np.random.default_rng(0)
    half, root = rng.normal(size=(2, 1, 3, 2, 2))[0], np.tril(rng.normal(size=(2, 2)))
    guide = Guide(rng.normal(size=(1, 3, 2)), rng.normal(size=(1, 3, 2, 4)), half @ half.mT)
    means, noise = rng.normal(size=(1, 3, 4)), rng.normal(size=2)

    def drawn(noise):
        found = handlers.substitute(guide.sample, {"people/noise": noise[None]})(means, root)
        return found[0][0], found

    with jax.enable_x64(True):
        jacobian, (latent, weight) = jax.device_get(jax.jit(jax.jacfwd(drawn, has_aux=True))(noise))
    ratio = np.sum(noise**2 - latent**2, axis=2) / 2
    assert weight == pytest.approx(ratio + np.linalg.slogdet(jacobian)[1])


@pytest.mark.slow
def test_the_whitening_reports_its_true_jacobian(prepared):
    inputs, whitening = prepared(
        *panel(0.9)[0],
        people=birl.People(["a", "b"], correlated=True, types=2),
        residual=birl.Residual(state=0.2, action=0.2),
        coefficient_prior={"a": distributions.HalfNormal(2.0)},
    )
    shapes = whitening.shapes(inputs)
    zeros, unravel = ravel_pytree({name: np.zeros(shape) for name, shape in shapes.items()})

    def mapped(flat, whitening, inputs):
        sites, log_jacobian = whitening.colour(unravel(flat), inputs)
        sites |= {
            "coordinates": (),
            "people/correlation_root": sites["people/correlation_root"][1, 0],
        }
        return ravel_pytree(sites)[0], log_jacobian

    jacobian, rng = jax.jit(jax.jacfwd(mapped, has_aux=True)), np.random.default_rng(0)
    results = [jacobian(rng.normal(size=zeros.size), whitening, inputs) for _ in range(4)]
    assert np.ptp([np.linalg.slogdet(matrix)[1] - claimed for matrix, claimed in results]) < 1e-6


def test_types_keep_their_labels_when_a_chain_swaps_them(prepared):
    arguments, options = panel(0.0)[0], {"residual": None, "people": birl.People(["b"], types=2)}
    data, closed = prepared(*arguments, **options), birl.fit(*arguments, **options)._fit.population
    zeros = {name: np.zeros(shape) for name, shape in data[1].shapes(data[0]).items()}
    draw = jax.device_get(jax.jit(sampler._energy)(zeros, data)[1])
    sites = {name: np.stack([value, value]) for name, value in draw.items()}
    for name, axis in {"types": 0, "share_logits": 1, "membership": 1, "own": 1}.items():
        sites[f"people/drawn_{name}"][1] = np.flip(draw[f"people/drawn_{name}"], axis)
    found = people_sampler.sampled_population(closed, Chains(sites, {}), TEMPERATURE)
    assert found.sampled.keys() == closed.axes.keys()
    for name, values in found.sampled.items():
        mean, sd, _ = closed.band(name, np.array([0.05, 0.95]))
        assert name == "person_coefficients" or values[..., 0] == pytest.approx(values[..., 1])
        assert (np.abs(values[..., 0] - mean) < np.maximum(2 * sd, 0.01)).all()
    mean = np.einsum("tj,tmj->jm", found.draws("type_shares"), found.draws("type_coefficients"))
    assert TEMPERATURE * mean == pytest.approx(sites["reward_coefficients"])


@pytest.mark.slow
def test_nuts_with_weighted_people_matches_quadrature():
    rng = np.random.default_rng(0)
    weights = np.where(np.arange(30) < 6, 4.0, 1.0)
    taken = rng.binomial(20, 1 / (1 + np.exp(-rng.normal(0.6 * weights - 1, 0.8))))
    frame = pd.DataFrame({"who": np.arange(60) // 2, "state": 0, "action": np.arange(60) % 2})
    frame = frame.assign(n=np.column_stack([20 - taken, taken]).ravel(), w=weights.repeat(2))
    demos = birl.Demonstrations(frame[frame["n"] > 0], person="who", count="n", weight="w")
    arguments = demos, birl.MDP(np.ones((1, 2, 1)), 0.0), {"x": np.array([[0.0, 1.0]])}
    options = {"residual": None, "people": birl.People(), "draws": 1500}
    options["coefficient_prior"] = distributions.Normal(0, 2)
    with pytest.warns(birl.FitWarning, match="power of their weight"):
        nuts = birl.fit(*arguments, method="nuts", chains=1, **options)

    mean, spread = np.meshgrid(np.linspace(-2, 3, 80), np.linspace(0, 4, 80))
    nodes = np.linspace(-5, 5, 101)
    own = mean[..., None] + spread[..., None] * nodes
    joint = [k * log_expit(own) + (20 - k) * log_expit(-own) - nodes**2 / 2 for k in range(21)]
    powers = np.bincount(taken, demos.to_log().people.weights, 21)
    density = np.tensordot(powers, logsumexp(joint, axis=3), 1) - mean**2 / 8
    chances = softmax(density + stats.t.logpdf(spread, 4, scale=nuts._fit.model.people.units[0]))
    heavy = chances[..., None] * softmax(joint[taken[0]], axis=2)
    exact = {"coefficients": (mean, chances), "spread": (spread, chances)}
    for name, (values, mass) in (exact | {"person_coefficients": (own, heavy)}).items():
        row, centre = nuts.summary(name).iloc[0], np.vdot(mass, values)
        sd = np.sqrt(np.vdot(mass, (values - centre) ** 2))
        error = sd / np.sqrt(min(row["ess_bulk"], 1500))
        assert abs(row["mean"] - centre) < 3 * error and abs(row["sd"] - sd) < 3 * error
        assert row["r_hat"] < 1.01

    population = nuts._fit.population
    assert population.drawn.types()[:, 0, 0] == pytest.approx(nuts._fit.draws("coefficients")[0])
    closed = birl.fit(*arguments, **options)._fit
    assert np.array_equal(nuts._fit.closed_form().draws("spread"), closed.draws("spread"))


def test_nuts_refuses_more_draws_of_people_than_memory_holds(monkeypatch):
    monkeypatch.setattr(memory, "_room_in_cgroups", lambda: [30e6])
    with pytest.raises(birl.InputError, match="every person's draws"):
        birl.fit(*panel(0.0)[0], people=birl.People(), method="nuts", draws=10_000)
