"""What would stay unknown of the latent vector if the policy were known."""

import numpy as np
from scipy import sparse

from bayes_irl.engines.closed_form.layered.gaussian import Curvature, Precision, even_noise
from bayes_irl.engines.closed_form.layered.latent import Latent
from bayes_irl.engines.closed_form.layered.problem import LayeredProblem
from bayes_irl.spaces.survey import StateList

# The most that endless data are taken to multiply a prior's precision by. More would be round-off.
ENDLESS = 1e12
# A longer vector's floor is estimated from this many draws.
MOST_EXACT = 600
# Of the residual's largest variance: that of a potential, and that of a misfit to its shaping.
VAGUE, TIGHT = 1e4, 1e-8


def floor_root(
    latent: Latent, centre: np.ndarray, variances: np.ndarray, states: StateList, seed: int
) -> np.ndarray:
    """(parts, any) of their covariance, given the policy of the parts `centre` at some `states`."""
    rng = np.random.default_rng([seed, 44])
    layers = latent.layers
    shaping = layers.shaping() if latent.has_noise else None
    if shaping is not None and not (layers.is_tied and len(latent) <= layers.most_joint):
        misfit = sparse.hstack([latent.changes().matrix(), -shaping], "csr")
        seen = layers.cells(states.keys)[states.available] if layers.is_tied else slice(None)
        return _along_shaping(latent, variances, misfit[seen], rng)
    counts, solved = 1.0 * states.available, latent.solve(centre, states.keys)
    problem = LayeredProblem(latent, states, counts, seed)
    joint, matrix, diagonal, *_ = problem.curvature(solved, counts, counts, variances)
    factor = ENDLESS / np.max(matrix.diagonal() * variances[joint], initial=1)
    precision = Precision(Curvature(joint, factor * matrix, factor * diagonal), variances)
    count = min(len(latent), MOST_EXACT)
    noise = even_noise(len(latent), count, rng)
    return latent.load(precision.deviations(noise)) / np.sqrt(count)


def _along_shaping(
    latent: Latent, variances: np.ndarray, misfit: sparse.csr_array, rng: np.random.Generator
) -> np.ndarray:
    """The prior, given no `misfit` between the reward's change and some potential's shaping."""
    unit, size = variances[latent.n_columns :].max(), misfit.shape[1]
    curvature = Curvature(np.arange(size), misfit.T @ misfit / (TIGHT * unit), np.zeros(size))
    precision = Precision(
        curvature, np.append(variances, np.full(size - len(latent), VAGUE * unit))
    )
    count = min(size, MOST_EXACT)
    drawn = precision.deviations(even_noise(size, count, rng))[: len(latent)]
    return latent.load(drawn) / np.sqrt(count)
