"""The additive parts of the reward, a file for each kind."""
