"""What the actions do to the next state, told apart from the noise in their regressions.

Each action's dynamics are learnt from its own moves, so they differ even where the true ones are
the same, as for a price that nobody controls. Choices would then seem to reveal the reward's
shaping, and would drag the potential to 0.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from bayes_irl.inference.continuous.design import Design, Expansion
from bayes_irl.inference.continuous.dynamics import Dynamics

# Noise that is uneven over the states reaches about twice as far as white noise.
_NOISE_REACH = 2.0


def without_false_influence(
    dynamics: Dynamics, design: Design, expansion: Expansion, rng: np.random.Generator
) -> Dynamics:
    """Give all actions one expectation of the potentials on which they differ by noise alone.

    Differences are measured as the choices under `expansion` would feel them.
    """
    if not dynamics.steps:
        return dynamics
    lookahead = dynamics.lookahead(design) / dynamics.discount
    signal, noise = lookahead.T @ expansion.information @ lookahead, np.zeros(())
    for action, step in enumerate(dynamics.steps):
        part = design.part(action)
        noise = noise + step.error_products(expansion.information[part, part], rng)
    # A constant that never ends must stay exact: the discount magnifies its error.
    live = np.flatnonzero(np.diag(signal) > 1e-12 * np.trace(signal) + 1e-12 * np.trace(noise))
    if not live.size:
        return dynamics
    block = np.ix_(live, live)
    noise = noise[block] + 1e-9 * np.diag(np.diag(signal[block] + noise[block]))
    ratios, vectors = eigh(signal[block], noise)
    # The largest ratio that white noise gives is the edge of the Marchenko-Pastur law.
    edge = _NOISE_REACH * (1 + (design.n_actions - 1) ** -0.5) ** 2
    false = np.zeros_like(signal)
    false[block] = vectors / (1 + (ratios / edge) ** 4) @ vectors.T @ noise
    shared = expansion.value_slope @ lookahead
    steps = [step.less((step.matrix - shared) @ false) for step in dynamics.steps]
    return replace(dynamics, steps=steps)
