"""The sweeps as Numba loops over all steps, for CPU tensors. Importing this imports Numba."""
