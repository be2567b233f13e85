import numpy as np
import pytest
from scipy.spatial.distance import cdist

from bayes_irl.linalg.solvers import covariance_root
from bayes_irl.spaces.basis.columns import matern, radial_basis

STATES = np.random.default_rng(0).normal([5e6, 0], [1e5, 0.01], (1000, 2))


def test_columns_interpolate_their_values_at_the_knots():
    basis = radial_basis(STATES, 40)
    np.testing.assert_allclose(basis(basis.knot_states()), basis.at_knots, atol=1e-6)
    np.testing.assert_allclose(basis.at_knots.T @ basis.at_knots, 40 * np.eye(40), atol=1e-9)
    assert (basis(STATES)[:, 0] == 1).all()


def test_a_smooth_function_is_in_the_span_whatever_the_units():
    x, y = (STATES - [5e6, 0]).T / [[1e5], [0.01]]
    target, columns = np.sin(x) * y + x**2, radial_basis(STATES, 80)(STATES)
    assert np.std(columns @ np.linalg.lstsq(columns, target)[0] - target) < 0.01


def test_covariance_is_the_centred_matern_process():
    basis = radial_basis(STATES, 30)
    centring = np.eye(30) - 1 / 30
    dense = centring @ matern(cdist(basis.knots, basis.knots) / 1.5) @ centring
    at_knots = basis.at_knots @ basis.covariance(1.5) @ basis.at_knots.T
    np.testing.assert_allclose(at_knots, 1 + dense / np.diag(dense).mean(), atol=1e-8)


def test_gap_is_zero_among_the_states_and_grows_outside():
    basis = radial_basis(STATES, 40)
    assert basis.gap(STATES).max() == 0
    near, far = basis.gap(np.array([[5.7e6, 0], [7e6, 0]]))
    assert 0 < near < far


def test_a_stretch_gives_the_knots_to_the_column_that_matters():
    target = np.sin(4 * (STATES[:, 0] - 5e6) / 1e5)
    even, drawn = (radial_basis(STATES, 40, np.array([1, share])) for share in (1, 0.05))
    errors = [np.linalg.lstsq(basis(STATES), target)[1][0] for basis in (even, drawn)]
    assert errors[1] < errors[0] / 10
    assert drawn.gap(STATES).max() == 0 < drawn.gap(np.array([[5e6, 0.1]]))


@pytest.mark.parametrize("share", [1, 0.2])
def test_the_bulk_of_a_long_tailed_column_is_resolved(share):
    rng = np.random.default_rng(0)
    states = np.exp(2 * rng.normal(size=(3000, 1))) * (rng.random((3000, 1)) < share)
    target, basis = 1 / (1 + np.exp(np.minimum(states[:, 0], 50) - 1)), radial_basis(states, 26)
    assert np.std(basis(states) @ np.linalg.lstsq(basis(states), target)[0] - target) < 0.005
    np.testing.assert_allclose(basis(basis.knot_states()), basis.at_knots, atol=1e-5)


def test_only_features_that_the_basis_cannot_follow_join_it():
    basis, line = radial_basis(STATES, 40), lambda states: states[:, 1:, None]
    assert basis.with_features(line, STATES).size == 40
    step = basis.with_features(lambda states: 1.0 * (line(states) > 0), STATES)
    assert step.size == 41 and np.linalg.lstsq(step(STATES), 1.0 * (STATES[:, 1] > 0))[1] < 1e-12


@pytest.mark.parametrize(("states", "size"), [(np.ones((9, 2)), 1), (np.eye(3).repeat(5, 0), 3)])
def test_few_distinct_states_get_a_knot_each(states, size):
    assert radial_basis(states, 20).size == size


def test_root_of_a_singular_covariance():
    factor = np.random.default_rng(1).normal(size=(5, 2)) * [[1e-6], [1], [1e6], [1], [1]]
    root = covariance_root(factor @ factor.T)
    np.testing.assert_allclose(root @ root.T, factor @ factor.T, rtol=1e-9)
    assert np.count_nonzero(np.abs(root).sum(axis=0)) == 2
