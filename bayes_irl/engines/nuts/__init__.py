"""NUTS on the NumPyro model, whitened by the closed form."""
