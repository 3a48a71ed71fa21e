"""Observations in, results out, and the one time loop between them."""
