"""What is wrong with a fit, or limits it, in plain words."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_irl.data.labels import listing
from bayes_irl.engines.closed_form.tabular.unchosen import share_too_skewed
from bayes_irl.engines.nuts.samples import Samples
from bayes_irl.model.priors import COEFFICIENT_WIDTH
from bayes_irl.results import convergence
from bayes_irl.results.fitted import Fitted

# The data's precision in a direction, as a multiple of the default prior's.
NO_INFORMATION = 1e-6
LITTLE_INFORMATION = 1.0
# Of the pairs in logged states: those whose dynamics' error is too skewed for either engine.
MOST_TOO_SKEWED = 0.1


class Identification(NamedTuple):
    """Boolean masks over the features, and the directions that the data leave to the prior."""

    unidentified: np.ndarray
    weak: np.ndarray
    unbounded_below: np.ndarray
    unbounded_above: np.ndarray
    free_directions: np.ndarray  # (K, count), in the coefficients' own units


def identify(fitted: Fitted) -> Identification:
    mixture, model = fitted.result.approximation, fitted.model
    widths = COEFFICIENT_WIDTH / model.spreads
    values, vectors = np.linalg.eigh(mixture.information * np.outer(widths, widths))
    free = values < max(NO_INFORMATION, 1e-14 * values.max(initial=0))
    below, above = mixture.shape.open_ends
    unidentified = np.sum(vectors[:, free] ** 2, axis=1) > 1e-6
    weak = np.sum(vectors[:, ~free & (values < LITTLE_INFORMATION)] ** 2, axis=1) > 0.1
    weak &= ~(unidentified | below | above)
    return Identification(unidentified, weak, below, above, widths[:, None] * vectors[:, free])


def find_trouble(fitted: Fitted) -> list[str]:
    result = fitted.result
    trouble = _about_coefficients(fitted)
    central = result.approximation.heaviest
    skewed = share_too_skewed(fitted.model, central.dynamics_variance, central.coordinates)
    if skewed > MOST_TOO_SKEWED:
        trouble.append(
            "The estimated dynamics are too uncertain: actions that were never chosen may make "
            "rare and costly moves, so the bands on the policy may be too narrow. Give the "
            "dynamics or their `support`."
        )
    if isinstance(result, Samples):
        diagnosed = {
            "the coefficients": result.coefficient_draws,
            "the residual's scales": result.scale_draws,
        }
        return trouble + about_chains(
            diagnosed, _some_rewards(result), result.statistics["diverging"]
        )
    if not result.converged:
        trouble.append(
            "The closed form did not converge, so its means and bands may be wrong. "
            'Use `method="nuts"`, or narrower priors.'
        )
    elif not result.shape.complete or (
        result.shape.open_ends.any() and not result.shape.is_gaussian
    ):
        trouble.append(
            "The posterior is far from Gaussian, so the closed form's bands are rough. "
            'For exact ones use `method="nuts"`.'
        )
    return trouble


def about_chains(
    few: dict[str, np.ndarray], rewards: np.ndarray | None, diverging: np.ndarray
) -> list[str]:
    """Trouble in MCMC. Draws are (values, chains · draws), and `diverging` (chains, draws)."""
    trouble, chains = [], len(diverging)
    checks = [(what, values, convergence.RELIABLE_R_HAT) for what, values in few.items()]
    if rewards is not None:
        checks.append(("the reward", rewards, convergence.RELIABLE_R_HAT_OF_MANY))
    for what, values, limit in checks:
        found = convergence.chain_diagnostics(values, chains)
        r_hat, size = found["r_hat"].max(initial=1), found["ess_bulk"].min(initial=np.inf)
        if r_hat > limit:
            trouble.append(
                f"The chains disagree about {what} (R-hat {r_hat:.3f}, above {limit}), so they "
                "have not converged. Raise `draws`."
            )
        elif size < convergence.RELIABLE_SAMPLE_SIZE:
            trouble.append(
                f"The chains hold only {size:.0f} effective draws of {what}, too few for the ends "
                "of a band. Raise `draws`."
            )
    if diverging.any():
        trouble.append(
            f"NUTS had divergences in {diverging.sum():,} of {diverging.size:,} draws, so it may "
            "have missed part of the posterior. Narrower priors usually cure this."
        )
    return trouble


def _about_coefficients(fitted: Fitted) -> list[str]:
    prior = fitted.model.priors.coefficients
    mean = fitted.band("coefficients").mean / fitted.problem.temperature
    distance = np.abs(mean - prior.mean) / np.linalg.norm(prior.covariance_root(), axis=1)
    if (categories := fitted.model.priors.categories) is not None:
        # A learnt spread grows to fit, so only its own prior can hold the categories back.
        strain = np.append(categories.spreads / categories.widths, 0)[categories.variable]
        distance = np.where(categories.variable < 0, distance, strain)
    return about_coefficients(identify(fitted), fitted.feature_names, distance)


def about_coefficients(found: Identification, names: pd.Index, distance: np.ndarray) -> list[str]:
    """`distance` is from the prior's mean to the posterior's, in prior standard deviations."""
    below, above = found.unbounded_below, found.unbounded_above
    findings = [
        (
            found.unidentified,
            "The data cannot identify {}: some combination of these features changes no logged "
            "choice, as with a constant, a repeated feature or pure shaping. The prior alone sets "
            "that combination. Drop a feature, or read only contrasts that leave it out.",
        ),
        (found.weak, "The data say almost nothing about {}, so the prior sets the band."),
        (
            above & ~below,
            "The data leave {} unbounded above: any larger value explains the choices as well. "
            "The prior sets the mean and the upper end of the band.",
        ),
        (
            below & ~above,
            "The data leave {} unbounded below: any smaller value explains the choices as well. "
            "The prior sets the mean and the lower end of the band.",
        ),
        (below & above, "The data leave {} unbounded on both sides, so the prior sets the band."),
        (
            (distance > 3) & ~(below | above),
            "The data put {} over 3 prior standard deviations from the prior's mean, so the prior "
            "is holding the estimate back. Widen `coefficient_prior`.",
        ),
    ]
    return [text.format(listing(names[mask], len(names))) for mask, text in findings if mask.any()]


def _some_rewards(samples: Samples) -> np.ndarray:
    """An even sample of the pairs: enough to notice chains that sit apart."""
    rewards = samples.stored.reward.reshape(-1, samples.n_draws)
    return rewards[:: max(len(rewards) // 100, 1)]
