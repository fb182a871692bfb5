"""The `orl` command: the only importer of Hydra."""

from orl_torch.experiment.cli.command import main

__all__ = ["main"]
