"""Confounders that the log does have: finding them, and taking their effects out of it."""
