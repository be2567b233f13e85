"""From rewards to decisions: counterfactuals and offline policy improvement."""
