import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import bayes_irl as birl
from bayes_irl.engines.expansion import ExpandedDraws
from bayes_irl.linalg.softmax import softmax


@pytest.mark.parametrize("person", [None, "person"])
def test_one_shot_bands_are_those_of_the_coefficients_draws(person):
    rng = np.random.default_rng(3)
    values = rng.normal(size=(300, 3, 2)) + [0, 50]
    tastes = np.repeat(rng.normal([1, -1], 0.7, (30, 2)), 10, axis=0)
    offered = np.arange(3) <= rng.integers(1, 3, (300, 1))
    worth = np.einsum("sak,sk->sa", values, tastes) + rng.gumbel(size=offered.shape)
    occasion, alternative = np.nonzero(offered)
    table = pd.DataFrame(values[offered], columns=["x", "y"]).assign(
        occasion=occasion,
        alternative=alternative,
        person=occasion // 10,
        chosen=np.where(offered, worth, -np.inf).argmax(axis=1)[occasion] == alternative,
    )
    posterior = birl.fit_choices(table, features=["x", "y"], person=person, temperature=2.0)

    drawn = posterior.draws.posterior["coefficients"].values[0]
    reward = np.where(offered[..., None], values @ drawn.T, -np.inf)
    potential = 2 * logsumexp(reward / 2, axis=1)
    expected = {"policy": np.exp((reward - potential[:, None]) / 2), "potential": potential}
    if person:
        expected["reward"] = np.where(offered[..., None], reward, 0)
    for name, draws in expected.items():
        found, flat = posterior.summary(name, 0.8), draws.reshape(-1, len(drawn))
        ends = np.quantile(flat, [0.1, 0.9], axis=1, method="weibull")
        wanted = np.column_stack([flat.mean(axis=1), flat.std(axis=1, ddof=1), *ends])
        np.testing.assert_allclose(found[["mean", "sd", "lower", "upper"]], wanted, atol=1e-9)


@pytest.mark.parametrize("horizon", [None, 4])
def test_a_quadratic_gives_the_bands_of_solving_every_draw(horizon, monkeypatch):
    world = birl.datasets.gridworld(size=10 if horizon else 20, terrains=3, episodes=1, seed=2)
    mdp = world.mdp.replace(temperature=2.0, horizon=horizon)
    demos = mdp.simulate(mdp.solve(world.reward).policy, 3000, horizon or 10)
    features = {name: each + 3 for name, each in world.features.items()}
    posterior = birl.fit(demos, mdp, features, residual=None, people=None, draws=200)
    drawn = posterior.draws.posterior["coefficients"].values[0]
    solved = [mdp.solve(each @ np.array(list(features.values()))) for each in drawn]

    made, quadratic = [], ExpandedDraws.quadratic
    monkeypatch.setattr(
        ExpandedDraws, "quadratic", lambda *x: made.append(quadratic(*x)) or made[-1]
    )
    for name, part in {"policy": "policy", "potential": "value"}.items():
        exact = np.array([getattr(each, part).ravel() for each in solved])
        found = posterior.summary(name)
        ends = np.quantile(exact, [0.05, 0.95], axis=0, method="weibull")
        assert (np.abs(found[["lower", "upper"]].T - ends) <= 0.05 * exact.std(0) + 1e-9).all(
            axis=None
        )
    assert made and None not in made


def test_a_quadratic_is_refused_if_one_state_bends_more():
    available, drawn = np.ones((1000, 2), bool), np.random.default_rng(0).normal(size=(1, 400))

    def expansion(cubic):
        def solve(coefficients):
            logits = np.zeros(available.shape) + [0, 0.1 * coefficients[0]]
            logits[7, 1] += cubic * coefficients[0] ** 3
            value = softmax(logits, available)[1]
            return logits - value[:, None], value

        return ExpandedDraws.quadratic(solve, available, drawn, np.zeros(400), 400)

    assert expansion(0) is not None
    assert expansion(0.02) is None
