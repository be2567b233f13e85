"""From a model to a fit, in closed form or by NUTS. All work is at temperature 1."""
