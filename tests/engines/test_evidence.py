"""The evidence, against a dense Laplace fit and against brute-force averages over the prior."""

import numpy as np
import pytest
from numpyro import distributions as dist
from scipy import optimize
from scipy.special import logsumexp

import bayes_irl as birl

STATES, ACTIONS, PRIOR_SD = 3, 2, 0.8


def small_problem(discount, choices, terminal=None):
    rng = np.random.default_rng(1)
    transitions = rng.dirichlet(np.full(STATES, 0.7), (STATES, ACTIONS))
    mdp = birl.MDP(transitions, discount, temperature=2.0, terminal=terminal)
    feature = rng.normal(size=(STATES, ACTIONS)) * mdp.available
    policy = mdp.solve(feature + rng.normal(size=feature.shape)).policy
    return mdp, feature, mdp.simulate(policy, choices, 1, seed=0)


def log_policies(mdp, rewards):
    """Of rewards (draws, S, A), by plain dense policy iteration."""
    live = ~mdp.is_terminal
    moves = mdp.transitions.toarray().reshape(STATES, ACTIONS, STATES) * live
    rewards, logs = rewards / mdp.temperature, np.full(rewards.shape, -np.log(ACTIONS))
    for _ in range(8):
        policy = np.exp(logs)
        system = np.eye(STATES) - mdp.discount * np.einsum("dsa,sat->dst", policy, moves)
        value = np.linalg.solve(system, (policy * (rewards - logs)).sum(2, keepdims=True))[..., 0]
        q = rewards + mdp.discount * np.einsum("sat,dt->dsa", moves, value)
        logs = q - np.logaddexp(q[..., :1], q[..., 1:])
    return logs


def fit(mdp, feature, demos, residual):
    prior = dist.Normal(0.0, PRIOR_SD)
    return birl.fit(demos, mdp, {"x": feature}, residual=residual, coefficient_prior=prior)


@pytest.mark.parametrize(("discount", "terminal"), [(0.9, None), (0.999, None), (1.0, [2])])
@pytest.mark.parametrize("scales", [(0.0, 0.0), (0.6, 0.0), (0.5, 0.9)])
def test_fixed_scales_match_a_dense_laplace_fit(discount, terminal, scales):
    mdp, feature, demos = small_problem(discount, 150, terminal)
    counts = demos.counts(mdp)
    by_state = np.repeat(np.eye(STATES), ACTIONS, axis=0)
    root = np.c_[PRIOR_SD * feature.ravel(), scales[0] * by_state, scales[1] * np.eye(counts.size)]

    def logs(white):
        return log_policies(mdp, (white @ root.T).reshape(-1, STATES, ACTIONS))

    peak = optimize.minimize(lambda z: z @ z / 2 - np.vdot(counts, logs(z)), np.zeros(10), tol=1e-5)
    steps = 1e-5 * np.eye(10)
    jacobian = ((logs(peak.x + steps) - logs(peak.x - steps)) / 2e-5).reshape(10, -1)
    expected = (counts.sum(1, keepdims=True) * np.exp(logs(peak.x)[0])).ravel()
    curvature = np.eye(10) + jacobian * expected @ jacobian.T
    dense = -peak.fun - np.linalg.slogdet(curvature)[1] / 2
    found = fit(mdp, feature, demos, birl.Residual(*scales)).log_evidence()
    assert found == pytest.approx(dense, abs=0.02)


def test_learnt_scales_match_an_average_over_the_prior():
    mdp, feature, demos = small_problem(0.9, 150)
    rng, draws = np.random.default_rng(0), 60_000
    scales = mdp.temperature * np.abs(rng.normal(size=(2, draws, 1, 1)))
    rewards = PRIOR_SD * rng.normal(size=(draws, 1, 1)) * feature
    rewards += scales[0] * rng.normal(size=(draws, STATES, 1))
    rewards += scales[1] * rng.normal(size=rewards.shape)
    likelihoods = np.tensordot(log_policies(mdp, rewards), demos.counts(mdp), 2)
    brute_force = logsumexp(likelihoods) - np.log(draws)
    found = fit(mdp, feature, demos, birl.Residual()).log_evidence()
    assert found == pytest.approx(brute_force, abs=0.2)


def test_a_prior_on_the_potential_has_no_evidence():
    mdp, feature, demos = small_problem(0.9, 50)
    posterior = birl.fit(demos, mdp, {"x": feature}, potential_prior=dist.Normal(0.0, 3.0))
    with pytest.raises(birl.InputError, match="unknown normaliser"):
        posterior.log_evidence()
