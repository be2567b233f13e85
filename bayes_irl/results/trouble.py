"""What is wrong with a fit, or limits it, in plain words."""

import numpy as np

from bayes_irl.data.labels import listing
from bayes_irl.engines.fit import Fit
from bayes_irl.results import convergence, people
from bayes_irl.results.checks import Checks

# In prior standard deviations: an estimate this far out is being held back.
FAR = 3
# A large league can have thousands of unbeaten items, and nobody reads so long a warning.
MOST_NAMED = 60


def find_trouble(checks: Checks) -> list[str]:
    fit = checks.fit
    trouble = [*_about_coefficients(fit), *fit.trouble(), *people.trouble(fit)]
    if checks.shows_habit:
        trouble.append(
            "Choices repeat the one before at a rate that the states do not explain, as with habit "
            "or a cost of switching. The bands do not allow for that, and the coefficients may be "
            "biased. Make the last action part of the state."
        )
    if not fit.statistics:
        return trouble
    weights = None if fit.demos is None else fit.demos.to_log().weight
    if weights is not None and np.ptp(weights):
        trouble.append(
            "NUTS raises each person's likelihood to the power of their weight, so its bands may "
            "be too narrow if the weights bear on the choices. The closed form's allow for that."
        )
    few = {"the coefficients": "coefficients", "the residual's scales": "residual_scale"}
    few |= {f"the term {name!r}": name for name in fit.effects}
    of_people = {"the spreads": "spread", "the types' shares": "type_shares"}
    of_people |= {"the types' coefficients": "type_coefficients", "the correlations": "correlation"}
    of_people |= {"the covariates' effects": "covariate_effects"}
    few |= {what: name for what, name in of_people.items() if name in fit.rows}
    few |= {f"the {name}": name for name in fit.model.chances}
    few |= {"the sharpness": "sharpness"} if fit.model.sharpness else {}
    # What was left out has the closed form's draws, and no chain.
    draws = {what: fit.draws(name) for what, name in few.items() if name not in fit.left_out}
    sampled = ~fit.rows["residual_scale"].isin(fit.left_out)
    draws["the residual's scales"] = draws["the residual's scales"][sampled]
    return trouble + about_chains(draws, fit.watched_rewards(), fit.statistics["diverging"])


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


def _about_coefficients(fit: Fit) -> list[str]:
    found, names = fit.identification, fit.feature_names
    below, above = found.unbounded_below, found.unbounded_above
    # Under any other prior, the distance is from a stand-in.
    held_back = (found.distance > FAR) & ~(below | above) & fit.model.coefficients.is_gaussian
    idle, words = "a constant, a repeated feature or pure shaping", fit.survey.words
    if fit.model.form is not None:
        idle = f"a repeated feature, or one that each {words.state}'s {words.action}s share"
    findings = [
        (
            found.unidentified,
            "The data cannot identify {}: some combination of these features changes no logged "
            f"choice, as with {idle}. The prior alone sets that combination. Drop a feature, or "
            "read only contrasts that leave it out.",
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
            held_back,
            f"The data put {{}} over {FAR} prior standard deviations from the prior's mean, so the "
            "prior is holding the estimate back. Widen `coefficient_prior`.",
        ),
    ]
    return [text.format(listing(names[mask], MOST_NAMED)) for mask, text in findings if mask.any()]
