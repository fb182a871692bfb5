# @package _global_
# One process a core on this machine. Needs the `joblib` extra.
defaults:
  - override /hydra/launcher: joblib
