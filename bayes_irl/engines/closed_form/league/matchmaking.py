"""Whether like meets like, which the prior of independent strengths does not allow for."""

import numpy as np
from scipy import sparse

from bayes_irl.engines.closed_form.league.mixture import Ratings
from bayes_irl.linalg.sparse_gaussian import Sums

# In standard errors, and as a correlation: rivals this alike are no accident, and bias the bands.
PLAIN, STRONG = 4.0, 0.05


def rivals_are_alike(ratings: Ratings) -> bool:
    """By the posterior mean of the product of two rivals' strengths.

    If the schedule ignores the strengths, it averages to 0 over the couples that met.
    """
    gaussian, node, league = ratings.central_gaussian, ratings.centre, ratings.league
    couples = np.array(sparse.triu(gaussian.precision, 1).nonzero())
    one, other = couples[:, league.is_item[couples].all(axis=0)]
    each = league.unknowns.matrix
    variances, gaps = map(gaussian.variances, (league.unknowns, Sums(each[one] - each[other])))
    products = node.mean[one] * node.mean[other] + (variances[one] + variances[other] - gaps) / 2
    size = np.sqrt(np.mean((node.mean[one] * node.mean[other]) ** 2))
    return bool(products.mean() > size * max(PLAIN / np.sqrt(len(one)), STRONG))
