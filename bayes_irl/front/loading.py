"""Read a saved posterior."""

from collections.abc import Callable, Mapping

from bayes_irl.data.argument_types import FilePath
from bayes_irl.data.checking import type_checked
from bayes_irl.errors import InputError
from bayes_irl.front.continuous import ContinuousPosterior
from bayes_irl.front.mdp import MDP
from bayes_irl.front.posterior import Posterior


@type_checked
def load(
    path: FilePath,
    *,
    features: Mapping | None = None,
    terminal: Callable | None = None,
    simulator: Callable | None = None,
    basis: Callable | None = None,
) -> Posterior:
    """The posterior that `Posterior.save` wrote to `path`. Loading runs no code from the file.

    A fit over continuous states may rest on Python functions, of which the file holds only some
    values. To read it at other states, pass them again: they are checked against those values.

    >>> import bayes_irl as birl, tempfile
    >>> world = birl.datasets.gridworld(size=3, terrains=2)
    >>> posterior = birl.fit(world.demos, world.mdp, world.features)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     posterior.save(f"{folder}/walk.nc")
    ...     birl.load(f"{folder}/walk.nc").summary().equals(posterior.summary())
    True
    """
    from bayes_irl.front.continuous_storage import restore_continuous
    from bayes_irl.storage.archive import read_archive
    from bayes_irl.storage.records import restore_fitted

    contents = read_archive(path)
    given = {"features": features, "terminal": terminal, "simulator": simulator, "basis": basis}
    if contents["kind"] == "continuous":
        fit, demos, functions, settings, estimate = restore_continuous(contents, **given)
        posterior = ContinuousPosterior(fit, demos, functions, None, settings)
        # Finding it again would take the simulator, the weights, and every function at every row.
        posterior.least_squares = estimate
        return posterior
    for name, function in given.items():
        if function is not None:
            raise InputError(f"`{name}`: {path} has finite states, and is whole. Leave it out.")
    return Posterior(restore_fitted(contents, MDP))
