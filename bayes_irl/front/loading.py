"""Read a saved posterior."""

from os import PathLike

from bayes_irl.front.mdp import MDP
from bayes_irl.front.posterior import Posterior


def load(path: str | PathLike) -> Posterior:
    """The posterior that `Posterior.save` wrote to `path`. Loading runs no code from the file.

    >>> import bayes_irl as birl, tempfile
    >>> world = birl.datasets.gridworld(size=3, terrains=2)
    >>> posterior = birl.fit(world.demos, world.mdp, world.features)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     posterior.save(f"{folder}/walk.nc")
    ...     birl.load(f"{folder}/walk.nc").summary().equals(posterior.summary())
    True
    """
    from bayes_irl.results.archive import read_archive
    from bayes_irl.results.storage import restore_fitted

    return Posterior(restore_fitted(read_archive(path), MDP))
