"""The sparse solvers against dense algebra, on graphs of several kinds."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial import Delaunay

from bayes_irl.errors import SolveError
from bayes_irl.linalg import solvers, threads
from bayes_irl.linalg.multifrontal import FrontalSystem
from bayes_irl.linalg.solvers import BandedSystem, SparseSolver, SparseSystem, find_hubs


def lattice(*sides):
    graph = sparse.csr_array((1, 1))
    for side in sides:
        chain = sparse.diags_array([np.ones(side - 1)] * 2, offsets=[-1, 1])
        graph = sparse.kronsum(graph, chain, "csr")
    return graph


def streets(size=700):
    corners = Delaunay(np.random.default_rng(0).random((size, 2))).simplices
    ends = corners.ravel(), np.roll(corners, 1, axis=1).ravel()
    return sparse.csr_array((np.ones(corners.size), ends), (size, size))


def with_restart(graph):
    graph = graph.tolil()
    graph[:, 5] = 1
    return graph.tocsr()


GRAPHS = {
    "plane": lattice(31, 23),
    "box": lattice(9, 8, 7),
    "one-way streets": streets(),
    "islands": sparse.block_diag([lattice(20, 20), lattice(3), lattice(40), sparse.eye_array(30)]),
    "restart": with_restart(lattice(25, 25)),
}


@pytest.fixture
def always_frontal(monkeypatch):
    monkeypatch.setattr(solvers, "FEWEST_FRONTAL_ENTRIES", 0)
    monkeypatch.setattr(solvers, "WIDEST_BAND", 0)
    monkeypatch.setattr(solvers, "NARROWEST_SEPARATOR", 0)


def discounted(graph, discount=0.9999):
    moves = sparse.csr_array(graph, copy=True)
    moves.eliminate_zeros()
    moves.data = np.random.default_rng(1).random(moves.nnz) + 0.01
    moves = sparse.diags_array(discount / moves.sum(axis=1)) @ moves
    return sparse.csr_array(sparse.eye_array(moves.shape[0]) - moves)


@pytest.mark.usefixtures("always_frontal")
@pytest.mark.parametrize("is_symmetric", [False, True])
@pytest.mark.parametrize("name", GRAPHS)
def test_solves_determinants_and_inverses_match_dense_ones(name, is_symmetric):
    matrix, rng = (
        discounted(GRAPHS[name], 0.95 if is_symmetric else 0.9999),
        np.random.default_rng(2),
    )
    hubs, size = find_hubs(matrix), matrix.shape[0]
    if is_symmetric:
        matrix = matrix.T @ sparse.diags_array(10 ** rng.uniform(-2, 2, size)) @ matrix
    system, dense = SparseSolver(hubs, is_symmetric).factorise(matrix), matrix.toarray()
    assert isinstance(system, FrontalSystem) and hubs.any() == (name == "restart")
    inverse = np.linalg.inv(dense)
    for shape in ((size,), (size, 0), (size, 23)):
        rhs = rng.standard_normal(shape)
        for transpose, expected in ((False, inverse @ rhs), (True, inverse.T @ rhs)):
            found, largest = system.solve(rhs, transpose=transpose), np.abs(expected).max(initial=0)
            np.testing.assert_allclose(found, expected, atol=1e-8 * largest)
    assert system.log_determinant() == pytest.approx(np.linalg.slogdet(dense)[1], abs=1e-6)
    selected = system.selected_inverse().toarray()
    np.testing.assert_allclose(selected[dense != 0], inverse[dense != 0], atol=1e-8 * inverse.max())


@pytest.mark.usefixtures("always_frontal")
def test_later_matrices_may_have_fewer_or_other_entries():
    plane = lattice(20, 20)
    solver, rhs = SparseSolver(np.zeros(400, bool), False), np.arange(400.0)
    for graph in (plane, sparse.triu(plane) + sparse.eye_array(400), streets(400) + plane, plane):
        matrix = discounted(graph, 0.9)
        np.testing.assert_allclose(matrix @ solver.factorise(matrix).solve(rhs), rhs, atol=1e-9)


@pytest.mark.usefixtures("always_frontal")
def test_a_singular_matrix_is_refused():
    matrix = sparse.block_diag([discounted(lattice(9, 9)), np.ones((2, 2))], "csr")
    with pytest.raises(SolveError, match="singular"):
        SparseSolver(np.zeros(83, bool), False).factorise(matrix)


def test_chains_and_trees_have_no_fill_in_and_need_no_fronts():
    children, rhs = np.arange(1, 40_000), np.random.default_rng(4).random((40_000, 2))
    tree = sparse.csr_array((np.ones(39_999), (children, (children - 1) // 2)), (40_000,) * 2)
    for graph, kind in ((lattice(40_000), BandedSystem), (tree + tree.T, SparseSystem)):
        system = SparseSolver(np.zeros(40_000, bool), False).factorise(matrix := discounted(graph))
        assert isinstance(system, kind)
        np.testing.assert_allclose(matrix.T @ system.solve(rhs, transpose=True), rhs, atol=1e-9)


def test_a_band_takes_later_matrices_that_are_wider():
    solver, rhs = SparseSolver(np.zeros(400, bool), False), np.arange(400.0)
    for graph in (lattice(400), lattice(20, 20), lattice(400)):
        system = solver.factorise(matrix := discounted(graph))
        assert isinstance(system, BandedSystem)
        np.testing.assert_allclose(matrix @ system.solve(rhs), rhs, atol=1e-7)
        assert system.log_determinant() == pytest.approx(np.linalg.slogdet(matrix.toarray())[1])


@pytest.mark.usefixtures("always_frontal")
def test_threads_change_no_digit(monkeypatch):
    matrix, rhs = discounted(lattice(90, 90)), np.random.default_rng(3).random((8100, 25))
    found = []
    for count in (1, 3):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        found.append(SparseSolver(np.zeros(8100, bool), False).factorise(matrix).solve(rhs))
    np.testing.assert_array_equal(*found)
