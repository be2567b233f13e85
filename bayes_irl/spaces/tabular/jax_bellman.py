"""The soft Bellman solve in JAX, differentiated implicitly."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.sparse.linalg import bicgstab
from jax.scipy.special import entr
from jax.typing import ArrayLike
from scipy import sparse

from bayes_irl.spaces.tabular.process import Process

# Past these sizes a Krylov solve beats LU on a CPU. It needs more steps at a discount near 1.
MOST_DENSE_STATES = 64
MOST_DENSE_STATES_IF_PATIENT = 250
MOST_NEWTON_STEPS, MOST_KRYLOV_STEPS, MOST_ATTEMPTS = 100, 2_000, 4
# The Bellman residual at which a policy is exact for every statistical purpose.
TOLERANCE = 1e-9
# Relative residuals of Krylov solves. Newton's method corrects its own steps, so they may be rough.
STEP_TOLERANCE, DERIVATIVE_TOLERANCE = 1e-4, 1e-6


class Operator(NamedTuple):
    """The shaping operator as a JAX pytree, acting on the coordinates of a `Process`.

    `values[s, a, j]` is its entry in column `columns[s, j]`, or in column j if `columns` is None.
    """

    values: ArrayLike
    columns: ArrayLike | None
    available: ArrayLike
    basis_column: ArrayLike  # the basis is the identity but for its first column
    discount: ArrayLike
    discounted: ArrayLike  # the part of -`values` that is in proportion to the discount
    is_levelled: ArrayLike  # whether the first coordinate is a reward per step

    @staticmethod
    def of(process: Process) -> "Operator":
        kind = Operator if process.discount else MyopicOperator
        size, actions = process.available.shape
        first = process.basis[:, [0]].toarray()[:, 0]
        is_levelled = first[0] != 1
        discounted = process.continuation @ sparse.diags_array(
            1.0 * (np.arange(size) >= is_levelled)
        )
        limit = MOST_DENSE_STATES_IF_PATIENT if process.discount > 0.99 else MOST_DENSE_STATES
        if size <= limit or process.shaping.nnz > 0.1 * size * size * actions:
            columns = None
            values, ahead = (
                each.toarray().reshape(size, actions, size)
                for each in (process.shaping, discounted)
            )
        else:
            columns, (values, ahead) = _padded(actions, process.shaping, discounted)
        return kind(values, columns, process.available, first, process.discount, ahead, is_levelled)

    def at_discount(self, discount: jax.Array) -> "Operator":
        """From a positive discount to another, in coordinates of the same kind."""
        ratio = discount / self.discount
        return self._replace(
            values=self.values + (1 - ratio) * self.discounted,
            basis_column=jnp.where(self.is_levelled, 1 / (1 - discount), self.basis_column),
            discount=discount,
            discounted=ratio * self.discounted,
        )

    def shape(self, coordinates: ArrayLike) -> jax.Array:
        """B f, from (S,) to (S, A)."""
        if self.columns is None:
            return jnp.dot(self.values, coordinates)
        return jnp.sum(self.values * jnp.asarray(coordinates)[self.columns][:, None], axis=2)

    def solve(self, reward: jax.Array, start: jax.Array | None) -> jax.Array:
        guess = jnp.zeros(len(reward)) if start is None else start
        return soft_value(self, reward * self.available, guess)

    def log_policy(self, reward: jax.Array, coordinates: jax.Array) -> jax.Array:
        return self.normalise(reward - self.shape(coordinates))[0]

    def record(
        self, reward: jax.Array, error: jax.Array, coordinates: jax.Array, temperature: float
    ) -> dict[str, jax.Array]:
        log_policy = self.log_policy((reward + error) / temperature, coordinates)
        return {
            "reward": reward * self.available,
            "potential": temperature * self.potential(coordinates),
            "log_policy": log_policy,
            "policy": self.policy(log_policy),
        }

    def potential(self, coordinates: ArrayLike) -> jax.Array:
        vector = jnp.asarray(coordinates)
        return (vector.at[0].set(0) + self.basis_column * vector[0]) * self.live

    @property
    def live(self) -> jax.Array:
        return jnp.any(self.available, axis=1)

    def normalise(self, logits: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The log policy (0 where unavailable) and the log-sum-exp (0 at terminal states)."""
        allowed = self.available | ~self.live[:, None]
        normaliser = jax.nn.logsumexp(jnp.where(allowed, logits, -jnp.inf), axis=1) * self.live
        return jnp.where(self.available, logits - normaliser[:, None], 0), normaliser

    def policy(self, log_policy: jax.Array) -> jax.Array:
        return jnp.exp(log_policy) * self.available

    def dense_policy_matrix(self, policy: jax.Array) -> jax.Array:
        """I - discount * P_policy, for a dense operator."""
        rows = jnp.sum(policy[..., None] * self.values, axis=1)
        return rows + jnp.diag((~self.live).astype(rows.dtype))

    def solve_policy(self, policy: jax.Array, rhs: jax.Array, krylov: Callable) -> jax.Array:
        """Solve (I - discount * P_policy) x = rhs, by `krylov(multiply, rhs)` if it is sparse."""
        if self.columns is None:
            return jnp.linalg.solve(self.dense_policy_matrix(policy), rhs)
        rows = jnp.sum(policy[..., None] * self.values, axis=1)
        terminal = (~self.live).astype(rows.dtype)

        def multiply(vector: jax.Array) -> jax.Array:
            return jnp.sum(rows * vector[self.columns], axis=1) + terminal * vector

        # Reverse mode solves the transposed system, which needs the same check.
        return jax.lax.custom_linear_solve(multiply, rhs, krylov, transpose_solve=krylov)


class MyopicOperator(Operator):
    """At a discount of 0, where the soft value needs no search."""

    def solve(self, reward: jax.Array, start: jax.Array | None) -> jax.Array:
        return self.normalise(reward)[1]


class EndlessTwin(NamedTuple):
    """The `Twin` of `EndlessLayers`, which is read at the states `keys`."""

    operator: Operator
    keys: np.ndarray

    def log_policy(self, reward: jax.Array) -> jax.Array:
        operator, table = self.operator, reward.reshape(np.shape(self.operator.available))
        return operator.log_policy(table, operator.solve(table, None))[self.keys]


class ComparedTwin(NamedTuple):
    """The `Twin` of `ComparedLayers`. Each comparison has its `verdicts` (n, A) on offer."""

    own: EndlessTwin
    verdicts: np.ndarray
    keys: np.ndarray
    sharpened: np.ndarray
    sharpness: ArrayLike

    def log_policy(self, reward: jax.Array) -> jax.Array:
        reward = jnp.where(self.sharpened, self.sharpness, 1) * reward
        own, logits = jnp.split(reward, [len(reward) - self.verdicts.size])
        judged = jax.nn.log_softmax(logits.reshape(self.verdicts.shape), where=self.verdicts)
        return jnp.vstack([self.own.log_policy(own), jnp.where(self.verdicts, judged, 0)])[
            self.keys
        ]


def _padded(actions: int, *matrices: sparse.csr_array) -> tuple[np.ndarray, list[np.ndarray]]:
    """The columns (S, W) that each state's rows use, and each matrix's entries (S, A, W) there."""
    size = matrices[0].shape[1]
    pair, column = sum(map(abs, matrices[1:]), abs(matrices[0])).nonzero()
    state, action = np.divmod(pair.astype(np.int64), actions)
    pattern = sparse.csr_array((np.ones(len(state)), (state, column)), shape=(size, size))
    widths = np.diff(pattern.indptr)
    pattern.data = 1 + np.arange(pattern.nnz) - np.repeat(pattern.indptr[:-1], widths)
    slot = pattern[state, column] - 1
    values = np.zeros((len(matrices), size, actions, widths.max()))
    columns = np.zeros((size, widths.max()), np.int32)
    values[:, state, action, slot] = [each[pair, column] for each in matrices]
    columns[state, slot] = column
    return columns, list(values)


def _rough_solve(discount: ArrayLike, multiply: Callable, rhs: jax.Array) -> jax.Array:
    """As rough as Newton's own error allows, which is quadratic, and no finer than the last needs.

    The horizon magnifies what is left, so a patient decision maker's steps are all fine ones.
    """
    size = jnp.abs(rhs).max()
    enough = jnp.maximum(size, TOLERANCE / size) / 10
    tolerance = jnp.maximum(jnp.minimum(enough, 1 - discount), STEP_TOLERANCE)
    return bicgstab(multiply, rhs, tol=tolerance, maxiter=MOST_KRYLOV_STEPS)[0]


def _checked_solve(multiply: Callable, rhs: jax.Array) -> jax.Array:
    """BiCGSTAB, restarted until the true residual is small, and NaN if it never is.

    JAX does not report a breakdown, nor a residual that has drifted from the one it tracks.
    """
    norm = jnp.linalg.norm
    # From 0, a sparse right-hand side breaks down on deterministic dynamics.
    generic = jnp.abs(rhs).mean() * np.random.default_rng(0).normal(size=len(rhs)).astype(rhs.dtype)

    def attempt(state: tuple) -> tuple:
        start, _, attempts = state
        found, _ = bicgstab(
            multiply, rhs, start, tol=DERIVATIVE_TOLERANCE, maxiter=MOST_KRYLOV_STEPS
        )
        miss = norm(rhs - multiply(found))
        is_nearer = miss <= norm(rhs)
        solved = is_nearer & (miss <= DERIVATIVE_TOLERANCE * norm(rhs) + _round_off(norm(found)))
        return jnp.where(is_nearer, found, generic * (attempts + 1)), solved, attempts + 1

    found, solved, _ = jax.lax.while_loop(
        lambda state: ~state[1] & (state[2] < MOST_ATTEMPTS), attempt, (0 * rhs, False, 0)
    )
    return jnp.where(solved, found, jnp.nan)


def _round_off(size: jax.Array) -> jax.Array:
    return 32 * jnp.finfo(size.dtype).eps * size


class Anchor(NamedTuple):
    """Makes the decision maker follow `policy` (S, A) for a `share` of the time."""

    share: ArrayLike
    policy: ArrayLike


def backup(
    operator: Operator, advantage: jax.Array, anchor: Anchor | None = None
) -> tuple[jax.Array, jax.Array]:
    """The policy (S, A) and the Bellman residual (S,)."""
    log_policy, residual = operator.normalise(advantage)
    if anchor is None:
        return operator.policy(log_policy), residual
    anchored = jnp.sum(anchor.policy * advantage + entr(anchor.policy), axis=1)
    return (
        (1 - anchor.share) * operator.policy(log_policy)
        + anchor.share * jnp.asarray(anchor.policy),
        (1 - anchor.share) * residual + anchor.share * anchored,
    )


@jax.custom_jvp
def soft_value(
    operator: Operator, reward: jax.Array, start: jax.Array, anchor: Anchor | None = None
) -> jax.Array:
    """The coordinates of the soft value of `reward` (S, A), by Newton's method from `start`.

    A solve that fails gives NaN, which a sampler reports as a divergence.
    """

    def examine(coordinates: jax.Array, steps: ArrayLike) -> tuple:
        return coordinates, *backup(operator, reward - operator.shape(coordinates), anchor), steps

    def unsolved(state: tuple) -> jax.Array:
        coordinates, _, residual, _ = state
        return jnp.abs(residual).max() > TOLERANCE + _round_off(1 + jnp.abs(coordinates).max())

    def newton(state: tuple) -> tuple:
        coordinates, policy, residual, steps = state
        step = operator.solve_policy(policy, residual, partial(_rough_solve, operator.discount))
        return examine(coordinates + step, steps + 1)

    final = jax.lax.while_loop(
        lambda state: unsolved(state) & (state[3] < MOST_NEWTON_STEPS), newton, examine(start, 0)
    )
    return jnp.where(unsolved(final), jnp.nan, final[0])


@soft_value.defjvp
def _soft_value_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    """The implicit function theorem. It calls `soft_value`, so it holds to every order.

    `lax.custom_root` would do, but it cannot reuse the policy's matrix, and takes twice as long.
    """
    coordinates = soft_value(*primals)

    def at_root(operator: Operator, reward: jax.Array, _: jax.Array, anchor: Anchor) -> tuple:
        return backup(operator, reward - operator.shape(coordinates), anchor)

    (policy, _), (_, change) = jax.jvp(at_root, primals, tangents)
    return coordinates, primals[0].solve_policy(policy, change, _checked_solve)
