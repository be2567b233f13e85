"""Where choices are made, and how a reward becomes a policy."""
