"""The short cuts over a long log, against the plain sums."""

import jax
import numpy as np
import optax
from scipy.linalg import eigh
from scipy.special import softmax

from bayes_irl.spaces.basis.adam import Adam
from bayes_irl.spaces.basis.columns import radial_basis
from bayes_irl.spaces.basis.design import Design
from bayes_irl.spaces.basis.log import ChoiceArrays

ROWS = 20_000
STATES = np.random.default_rng(0).normal(size=(ROWS, 2))


def design_of(features=None):
    actions = np.arange(ROWS) % 2
    choices = ChoiceArrays(STATES, actions, np.ones(ROWS), actions, 2)
    return Design(choices, radial_basis(STATES, 20), features)


def worst_error(design, weights):
    """Of the first pair's running sum in any direction, as a share of the plain sum."""
    grams = design.by_pair()
    for block in design.blocks():
        grams.add(block, weights[block.rows, None])
    columns = design.basis(STATES)
    if design.features:
        columns = np.c_[columns, -np.diff(design.features(STATES), axis=1)[:, 0]]
    plain = columns.T @ (weights[:, None] * columns)
    return np.abs(eigh(grams.total(design.blocks())[0], plain, eigvals_only=True) - 1).max()


def test_running_sums_follow_drifting_weights_in_every_direction():
    design = design_of(lambda states: (states[:, :1, None] > 3.3) * [[1.0], [0.0]])
    for sharpness in (1, 1.02, 1.1, 1.3, 3, 3.2, 1):
        weights = softmax(sharpness * STATES, axis=1).prod(axis=1)
        assert worst_error(design, weights) < (0.03 if sharpness > 1 else 0.02)


def test_running_sums_survive_the_loss_of_a_huge_row():
    is_huge = (STATES[7] == STATES).all(axis=1)
    design = design_of(
        lambda s: np.where(s[:, 0] == STATES[7, 0], 1e13, s[:, 0] > 0)[:, None, None] * [[1], [0]]
    )
    for weights in (np.ones(ROWS), 1.0 - is_huge):
        assert worst_error(design, weights) < 1e-6


def test_held_columns_are_those_of_the_basis():
    design, states = design_of(), np.r_[STATES[::-97], STATES[:5] + 1e-3, STATES[:5, ::-1]]
    np.testing.assert_allclose(design.basis_at(states), design.basis(states), atol=1e-8)


def test_adam_takes_the_steps_that_optax_does():
    rng = np.random.default_rng(0)
    inputs, classes = rng.normal(size=(5, 32, 3)).astype("f"), rng.integers(4, size=(5, 32))
    ours, theirs = Adam((3, 6, 6, 4), 0.1, 0.3, rng), optax.adamw(4e-3, weight_decay=0.3)

    def loss(layers, values, chosen):
        for depth, layer in enumerate(layers):
            values = (jax.nn.relu(values) if depth else values) @ layer[:-1] + layer[-1]
        misfit = optax.softmax_cross_entropy_with_integer_labels(values, chosen).mean()
        return misfit + 0.1 * jax.numpy.linalg.norm(layers[0][:-1], axis=1).sum()

    @jax.jit
    def step(layers, state, batch):
        updates, state = theirs.update(jax.grad(loss)(layers, *batch), state, layers)
        return optax.apply_updates(layers, updates), state

    path = [[layer.copy() for layer in ours.layers]]
    state = theirs.init(path[0])
    for batch in zip(inputs, classes, strict=True):
        layers, state = step(path[-1], state, batch)
        path.append(layers)
    for found, own in zip(ours.run(inputs, classes), zip(*path[1:], strict=True), strict=True):
        np.testing.assert_allclose(found, np.mean(own, axis=0), atol=1e-6)
