"""One transition of NUTS, for a target that is close to a known Gaussian.

The tree is NumPyro's. The integrator is that of split HMC: it follows the Gaussian's own motion,
a rotation, exactly, and takes leapfrog kicks only from what the target differs by. So the step
need not shrink as the dimension grows, but only as the Gaussian fails.
"""

import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.infer.hmc_util import build_tree, euclidean_kinetic_energy

MOST_DOUBLINGS = 10
# Above any energy, and yet finite, since the tree subtracts energies.
VAST = 1e300
# On a CPU, XLA hands sums to a library that is slow over short axes, and then cannot compile a
# whole Krylov loop as one kernel. Without it, a gradient takes a third of the time.
OWN_LOOPS = {"xla_cpu_experimental_ynn_fusion_type": ""}
STATISTICS = {
    "diverging": bool,
    "energy": float,
    "n_steps": int,
    "acceptance_rate": float,
    "step_size": float,
}

type Arrays = dict[str, jax.Array]


class Target[Data](NamedTuple):
    """A module-level function of (position, data): the energy, and what to keep of a draw.

    The position is a dict of arrays with these `shapes`, scaled to be close to standard normal.
    """

    energy: Callable[[Arrays, Data], tuple[jax.Array, Arrays]]
    shapes: tuple[tuple[str, tuple[int, ...]], ...]

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for _, shape in self.shapes)

    def split(self, joined: jax.Array) -> Arrays:
        ends = np.cumsum([math.prod(shape) for _, shape in self.shapes])
        parts = zip(self.shapes, jnp.split(joined, ends[:-1]), strict=True)
        return {name: part.reshape(shape) for (name, shape), part in parts}


class Reference(NamedTuple):
    """Independent normal variables that stand in for the target. They also give the metric."""

    mean: np.ndarray
    sd: np.ndarray


class ChainState(NamedTuple):
    position: jax.Array | np.ndarray
    energy: jax.Array | np.ndarray
    gradient: jax.Array | np.ndarray
    record: Mapping[str, jax.Array | np.ndarray]


def state_at[Data](target: Target[Data], data: Data, position: np.ndarray) -> ChainState:
    """By one step of length 0 from a vast energy, so that nothing more is compiled.

    Where the target's energy is not finite, the state keeps the vast one.
    """
    zeros = np.zeros(target.size)
    record = _evaluate.eval_shape(target, zeros, data)[0][1]
    blank = ChainState(
        position, np.array(VAST), zeros, {n: np.zeros(x.shape, x.dtype) for n, x in record.items()}
    )
    still, key = Reference(zeros, zeros + 1), np.zeros(2, np.uint32)
    state, _ = compiled_transition()(target, data, jax.device_put(blank), still, 0.0, zeros, key, 1)
    return state


def transition[Data](
    target: Target[Data],
    data: Data,
    rng: np.random.Generator,
    state: ChainState,
    reference: Reference,
    step: float,
) -> tuple[ChainState, dict[str, float]]:
    """The next state, and the sampler's statistics."""
    momentum, key = rng.standard_normal(target.size), rng.integers(2**32, size=2, dtype=np.uint32)
    state, statistics = compiled_transition()(
        target, data, state, reference, float(step), momentum, key, MOST_DOUBLINGS
    )
    return state, dict(zip(STATISTICS, np.asarray(statistics), strict=True))


@cache
def compiled_transition() -> jax.stages.Wrapped:
    try:
        jax.jit(lambda: 0, compiler_options=OWN_LOOPS)()
    except jax.errors.JaxRuntimeError:  # Another version of XLA may not know the option.
        return jax.jit(_transition, static_argnums=0)
    return jax.jit(_transition, static_argnums=0, compiler_options=OWN_LOOPS)


@partial(jax.jit, static_argnums=0)
def _evaluate(target: Target, position: jax.Array, data: object) -> tuple[tuple, jax.Array]:
    return jax.value_and_grad(lambda x: target.energy(target.split(x), data), has_aux=True)(
        position
    )


def _transition(
    target: Target,
    data: object,
    state: ChainState,
    reference: Reference,
    step: ArrayLike,
    momentum: jax.Array,
    key: jax.Array,
    doublings: ArrayLike,
) -> tuple[ChainState, jax.Array]:
    mean, sd = reference

    def integrate(step: jax.Array, _: object, now: tuple) -> tuple:
        position, momentum, _, (gradient, _) = now
        white, cos, sin = (position - mean) / sd, jnp.cos(step), jnp.sin(step)
        momentum -= step / 2 * (sd * gradient - white)
        white, momentum = cos * white + sin * momentum, cos * momentum - sin * white
        position = mean + sd * white
        (energy, record), gradient = _evaluate(target, position, data)
        momentum -= step / 2 * (sd * gradient - white)
        # The tree only hands a gradient on, so the record can travel with it.
        return position, momentum, energy, (gradient, record)

    tree = build_tree(
        integrate,
        euclidean_kinetic_energy,
        (state.position, momentum, state.energy, (state.gradient, state.record)),
        jnp.ones(len(sd)),
        step,
        key,
        max_tree_depth=(doublings, MOST_DOUBLINGS),
    )
    acceptance = tree.sum_accept_probs / tree.num_proposals
    statistics = [tree.diverging, tree.z_proposal_energy, tree.num_proposals, acceptance, step]
    return ChainState(tree.z_proposal, tree.z_proposal_pe, *tree.z_proposal_grad), jnp.array(
        statistics
    )
