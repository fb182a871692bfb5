"""Fitting a model under Lightning. It knows nothing of files or studies."""
