"""A dense solve in the terms' latent vectors."""
