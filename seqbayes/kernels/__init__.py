"""Compiled array mathematics, which knows nothing of models, time or xarray."""
