"""Run either engine on a model, after checking that it can."""

from bayes_irl.engines.closed_form.tabular.approximate import fit_closed_form
from bayes_irl.engines.closed_form.tabular.model import TabularModel
from bayes_irl.engines.nuts.samples import Result
from bayes_irl.errors import InputError
from bayes_irl.memory import require_memory
from bayes_irl.progress import progress_bar

MOST_FEATURES = 2_000


def run_engine(
    model: TabularModel,
    temperature: float,
    method: str,
    draws: int,
    chains: int,
    seed: int,
    progress: bool,
) -> Result:
    pairs, states, features = model.counts.size, model.process.n_states, model.n_features
    if features > MOST_FEATURES:
        raise InputError(
            f"There are {features:,} features, past the limit of {MOST_FEATURES:,}. Use fewer: the "
            "residual already gives each state and each pair a term of its own."
        )
    require_memory(pairs * (400 + 13 * features), "This fit", "Use fewer states or `features`.")
    require_memory(4 * draws * (features + 4), "This fit", "Lower `draws`.")
    if method == "nuts":
        require_memory(
            chains * draws * (3 * pairs + states) + 4 * states**2 * (not model.features_only),
            "NUTS, which keeps every draw,",
            'Lower `draws` or `chains`, or use `method="closed_form"`.',
        )
    with progress_bar("Fitting", None, "rounds", progress) as bar:
        mixture = fit_closed_form(model, int(draws), int(seed), bar.update)
    if method == "closed_form":
        return mixture

    from bayes_irl.engines.nuts.chains import WARMUP
    from bayes_irl.engines.nuts.tabular import sample_nuts

    with progress_bar("Sampling", WARMUP + draws, "draws", progress) as bar:
        return sample_nuts(mixture, temperature, chains, bar.update)
