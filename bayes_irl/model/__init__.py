"""Terms, likelihoods, priors and the NumPyro model."""
