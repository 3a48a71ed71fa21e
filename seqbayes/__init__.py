"""Sequential Bayesian filtering: one model, many methods."""
