"""Counterfactuals and values where people differ, against dense solves of many people."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import entr, softmax

import bayes_irl as birl
from bayes_irl.engines.closed_form.tabular.model import Draws
from bayes_irl.engines.nuts.samples import Samples
from bayes_irl.engines.tabular_worlds import TabularRewards
from benchmarks.people_problems import Scenario, World, machines, soft_policies

DRAWS, TEMPERATURE, SIZE = 20, 2.0, 6
START = np.arange(1, SIZE + 1) / np.arange(1, SIZE + 1).sum()
NODES, NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(12)
NORMAL = np.dstack(np.meshgrid(NODES, NODES)).reshape(-1, 2)
NORMAL_WEIGHTS = np.outer(NODE_WEIGHTS, NODE_WEIGHTS).ravel() / NODE_WEIGHTS.sum() ** 2


def dense(mdp):
    return mdp.transitions.toarray().reshape(mdp.n_states, mdp.n_actions, -1)


def averaged(mdp, rewards, weights, policy=None):
    """Over people with `rewards` (n, S, A), who follow one `policy` or else their own."""
    moves, eye = dense(mdp), np.eye(mdp.n_states)
    policies = soft_policies(moves, mdp.discount, rewards / mdp.temperature)
    policies = policies if policy is None else np.broadcast_to(policy, rewards.shape)
    chains = np.einsum("nsa,sat->nts", policies, moves)
    rates = np.linalg.solve(eye - chains + 1, np.ones(mdp.n_states))
    visits = np.linalg.solve(eye - mdp.discount * chains, np.resize(START, mdp.n_states))
    earned = np.stack([policies * rewards, policies * rewards + mdp.temperature * entr(policies)])
    each = {
        "policy": policies,
        "state_rates": rates,
        "action_rates": np.einsum("ns,nsa->na", rates, policies),
        "value": np.einsum("ns,knsa->nk", visits, earned),
    }
    return {name: np.tensordot(weights, values, 1) for name, values in each.items()}


def small_world(rng):
    moves = rng.dirichlet(np.full(SIZE, 0.5), (SIZE, 2))
    # The first feature is common to all, and the others have constants for centring to take out.
    features = rng.normal(size=(SIZE, 2, 3)) + [0, 5, -3]
    return World(moves, 0.8, features, np.array([0.5, 1, -1]), np.zeros((SIZE, 2)))


@pytest.fixture(scope="module")
def arguments():
    demos, mdp, features = Scenario(small_world, 0.6, 150, 30).simulate(0).arguments
    return demos, mdp.replace(temperature=TEMPERATURE), features


@pytest.fixture(scope="module")
def posterior(arguments):
    ages = pd.DataFrame({"old": np.arange(150) % 3 == 0}).astype(float)
    people = birl.People(varying=[1, 2], correlated=True, covariates=ages)
    residual = birl.Residual(0.2, 0.2)
    fitted = birl.fit(*arguments, people=people, residual=residual, lapse=0, draws=DRAWS)
    # The log shows no effect of the covariate, so one is put in, and the old count double.
    population = fitted._fit.population
    population.drawn.locations[:, -1, population.varying] += [0.4, 0.2]
    population.weights[:] = 1 + ages["old"].to_numpy()
    population.covariates[:] -= np.average(population.covariates[:, 0], weights=population.weights)
    return fitted


def each_draw(posterior, features):
    """The people's rewards (n, S, A), coefficients (n, 3) and weights, from the fit's own draws."""
    names = "reward", "coefficients", "spread", "correlation", "covariate_effects"
    drawn = (np.moveaxis(posterior._fit.draws(name), -1, 0) for name in names)
    for reward, mean, spread, correlation, effects in zip(*drawn, strict=True):
        root = spread[:, None] * np.linalg.cholesky(correlation.reshape(2, 2))
        apart = np.vstack([NORMAL @ root.T + old * effects for old in (-0.5, 0.5)])
        apart = np.pad(apart, [(0, 0), (1, 0)])
        rewards = reward.reshape(SIZE, 2) + np.einsum("ksa,nk->nsa", list(features.values()), apart)
        yield rewards, mean + apart, np.tile(NORMAL_WEIGHTS, 2) / 2


def assert_agree(result, after, before):
    """Draw by draw, to within a small part of the band."""
    for name in after[0]:
        exact, old = (np.array([each[name] for each in side]) for side in (after, before))
        for quantity, values in {name: exact, f"{name}_change": exact - old}.items():
            error, sd = result.draws(quantity) - values, values.std(axis=0) + 1e-7
            assert np.all(np.abs(error.mean(axis=0)) < 0.1 * sd), quantity
            assert np.all(error.std(axis=0) < 0.25 * sd), quantity


def test_a_counterfactual_averages_over_the_people_of_each_draw(posterior, arguments):
    _, mdp, features = arguments
    rng = np.random.default_rng(1)
    other = mdp.replace(transitions=rng.dirichlet(np.ones(SIZE), (SIZE, 2)), temperature=1.5)
    new = features[2] + rng.normal(size=(SIZE, 2))
    result = posterior.counterfactual(
        other, coefficients={1: 3.0}, coefficient_change={0: 1.0}, features={2: new}, initial=START
    )
    after, before = [], []
    for rewards, own, weights in each_draw(posterior, features):
        changed = rewards + features[0] + np.multiply.outer(3 - own[:, 1], features[1])
        changed += np.multiply.outer(own[:, 2], new - features[2])
        after.append(averaged(other, changed, weights))
        before.append(averaged(mdp, rewards, weights))
    assert_agree(result, after, before)
    assert 0 < result.floor_share["policy"] < 1
    assert "means over the population" in " ".join(repr(result).split())


def test_the_people_of_a_transfer_share_one_fresh_residual(posterior, arguments):
    _, mdp, features = arguments
    new = {name: values[::-1] for name, values in features.items()}
    result = posterior.transfer(mdp, new, initial=START)
    columns, exact = np.stack(list(new.values())), []
    drawn = zip(each_draw(posterior, features), result.draws("reward"), strict=True)
    for (_, own, weights), mean_reward in drawn:
        rewards = mean_reward + np.tensordot(own - weights @ own, columns, 1)
        exact.append(averaged(mdp, rewards, weights))
    for name in exact[0]:
        values = np.array([each[name] for each in exact])
        error = np.sqrt(np.mean((result.draws(name) - values) ** 2, axis=0))
        assert np.all(error < 0.25 * values.std(axis=0)), name


def test_a_gain_is_over_each_persons_own_policy(posterior, arguments):
    _, mdp, features = arguments
    with pytest.warns(birl.FitWarning, match="one policy for all"):
        better = posterior.improve_policy(initial=START, regularization=50)
    people = list(each_draw(posterior, features))
    after = [averaged(mdp, rewards, weights, better.policy) for rewards, _, weights in people]
    before = [averaged(mdp, rewards, weights) for rewards, _, weights in people]
    assert_agree(better, after, before)
    logged = np.mean([each["policy"] for each in before], axis=0)
    np.testing.assert_allclose(better.behaviour, logged, atol=2e-3)
    assert "each person's own policy" in " ".join(repr(better).split())
    # Shaping cancels in a difference, for each person.
    assert better.floor_share["value_change"] == 0
    fixed = posterior.value(better.policy, initial=START)
    np.testing.assert_allclose(fixed.draws("value"), [each["value"] for each in after])


@pytest.mark.parametrize("shape", ["gaussian", "two types"])
def test_dearer_replacements_against_the_simulated_truth(shape):
    simulated = Scenario(machines, 0.3, 300, 60, shape).simulate(0)
    _, mdp, features = simulated.arguments
    rewards = np.einsum("ksa,nk->nsa", list(features.values()), simulated.coefficients)
    after, before = (
        averaged(mdp, rewards + rise * features[1], np.full(300, 1 / 300))["action_rates"][1]
        for rise in (-2, 0)
    )
    people = birl.People(types=2 if shape == "two types" else 1)
    errors = []
    for given in (people, None):
        fitted = birl.fit(*simulated.arguments, people=given, residual=None, draws=40)
        result = fitted.counterfactual(coefficient_change={1: -2})
        assert result.is_for_population == (given is not None)
        drawn = np.array([result.draws(f"action_rates{end}")[:, 1] for end in ("", "_change")])
        errors.append(np.abs(drawn.mean(axis=1) - [after, after - before]) / drawn.std(axis=1))
    assert errors[0].max() < 2.5 < errors[1].max()


def test_people_share_their_draws_estimated_dynamics(arguments):
    demos, mdp, features = arguments
    estimate = birl.MDP.estimate(demos, mdp.discount)
    fitted = birl.fit(demos, estimate, features, people=birl.People(varying=[1]), draws=DRAWS)
    same = fitted.counterfactual()
    np.testing.assert_allclose(same.draws("policy_change"), 0, atol=1e-8)
    np.testing.assert_allclose(same.draws("value_change"), 0, atol=1e-7)
    # Where no action matters, the rates' width is that of the dynamics, which people must not thin.
    steps = pd.DataFrame({"state": np.arange(SIZE).repeat(8), "action": np.tile([0, 1], 4 * SIZE)})
    steps["next_state"] = np.random.default_rng(0).integers(SIZE, size=len(steps))
    thin = birl.MDP.estimate(birl.Demonstrations(steps, next_state="next_state"), 0.0)
    pooled = birl.fit(demos, estimate, features, people=None, draws=DRAWS)
    sds = [p.counterfactual(thin).draws("state_rates").std(axis=0).mean() for p in (fitted, pooled)]
    assert sds[0] == pytest.approx(sds[1], rel=0.4)


def test_a_choice_tables_shares_are_those_of_its_types():
    rng, occasions = np.random.default_rng(0), np.arange(600)
    price = rng.uniform(0, 2, (600, 3))
    taste = np.where(occasions // 10 % 3 == 0, 1.0, -3.0)
    chosen = np.argmax(taste[:, None] * price + rng.gumbel(size=price.shape), axis=1)
    log = pd.DataFrame({"state": occasions, "action": chosen, "episode": occasions // 10})
    mdp = birl.MDP(np.eye(600)[:, None].repeat(3, axis=1), 0)
    fitted = birl.fit(
        birl.Demonstrations(log, episode="episode"), mdp, {"price": price}, residual=None,
        people=birl.People(types=2), draws=DRAWS,
    )  # fmt: skip
    dearer = price + [1, 0, 0]
    result = fitted.counterfactual(features={"price": dearer}, initial=np.ones(600))
    mean, types, shares = map(
        fitted._fit.draws, ("coefficients", "type_coefficients", "type_shares")
    )
    types = types + mean - np.sum(shares * types, axis=0)
    policies = softmax(np.multiply.outer(types, dearer), axis=-1)
    expected = np.einsum("td,tdsa->da", shares, policies) / 600
    np.testing.assert_allclose(result.draws("action_rates"), expected)


def test_stored_draws_keep_their_own_population(posterior):
    mixture, population = posterior._fit.result, posterior._fit.population
    batches = list(mixture.batches())
    order = np.argsort(np.concatenate([positions for positions, _ in batches]))
    parts = zip(*(draws[:5] for _, draws in batches), strict=True)
    # Each draw twice over, as two chains' worth that thinning takes back to one.
    stored = Draws(*(np.concatenate(part, axis=-1)[..., order.repeat(2)] for part in parts))
    doubled = replace(population, drawn=population.drawn.take(np.arange(DRAWS).repeat(2)))
    thinned = TabularRewards(Samples(mixture, stored, 2, {}), doubled)
    rules = [
        each.cubature.small(np.zeros(DRAWS, int), each.origins(DRAWS)).deviations
        for each in (thinned, posterior._fit.rewards())
    ]
    np.testing.assert_allclose(*rules)
