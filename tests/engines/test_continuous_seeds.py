"""Chance inside a continuous fit must be small beside what the log leaves open."""

import numpy as np
import pytest
from continuous_problems import FEATURES, log_columns, steering, to_frame

import bayes_irl as birl
from bayes_irl.spaces.basis.columns import radial_basis
from bayes_irl.spaces.basis.design import Design
from bayes_irl.spaces.basis.log import ChoiceArrays, Moves
from bayes_irl.spaces.basis.shifts import fit_shifts, shifted_columns


@pytest.mark.parametrize("simulated", [False, True])
def test_another_seed_gives_other_draws_of_the_same_posterior(simulated):
    problem = steering(1)
    frame = to_frame(*problem.episodes(2000, np.random.default_rng(0)))
    demos = birl.Demonstrations(frame, **log_columns(frame))
    mdp = birl.ContinuousMDP(3, 0.9, simulator=problem.step if simulated else None)
    fits = [birl.fit(demos, mdp, FEATURES, seed=seed, progress=False) for seed in (1, 2)]
    for name in ("policy", "least_squares_reward", "coefficients"):
        one, other = (each.summary(name) for each in fits)
        assert 0 < (abs(one["mean"] - other["mean"]) / one["sd"]).max() < 0.25


@pytest.mark.parametrize(("dimension", "tolerance"), [(1, 0.01), (2, 0.027)])
def test_the_quadrature_over_skewed_shocks_is_near_the_sum_over_all_of_them(dimension, tolerance):
    rng, never = np.random.default_rng(0), birl.ContinuousMDP(2, 0.9).is_terminal
    states, actions = rng.normal(size=(600, dimension)), np.arange(600) % 2
    after = 0.6 * states + 0.4 * actions[:, None] + rng.gamma(2, 0.3, states.shape) - 0.8
    counts = 1.0 + (after[:, 0] > 0.6 * states[:, 0])
    moves = [Moves(states[a::2], after[a::2], np.zeros(300, bool), counts[a::2]) for a in (0, 1)]
    basis = radial_basis(states, 30)
    design = Design(ChoiceArrays(states, actions, counts, actions, 2), basis)
    potential = np.linalg.lstsq(basis(after), np.cos(2 * after[:, 0]))[0]

    shifts, at = fit_shifts(moves, basis, never), np.vstack([states, basis.knot_states()])
    centres = shifts.regressors(at, columns := basis(at)) @ shifts.drifts[1]
    values = [basis(shifts.scaler.in_own_units(centres + x)) @ potential for x in shifts.residuals]
    exact = np.linalg.lstsq(columns, np.average(values, axis=0, weights=shifts.counts))[0]
    found = shifted_columns(moves, design, never, rng)[1] @ potential
    # Eight independent shocks a state err by 0.03 to 0.04.
    assert np.sqrt(np.mean((columns @ (found - exact)) ** 2)) < tolerance
