"""A run's TensorBoard events."""

import warnings
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import TensorBoardLogger
from matplotlib.figure import Figure


class Board:
    """Curves against the number of episodes, pictures, and the run's settings."""

    def __init__(self, folder: Path) -> None:
        self.logger = TensorBoardLogger(folder, name="", version="", default_hp_metric=False)

    def trace(self, values: Mapping[str, float], episodes: int) -> None:
        self.logger.log_metrics(values, episodes)
        self.logger.experiment.flush()

    def picture(self, tag: str, figure: Figure, episodes: int) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.logger.experiment.add_figure(tag, figure, episodes, close=False)

    def finish(self, settings: dict[str, Any], values: Mapping[str, float], episodes: int) -> None:
        """The last point of each curve, with the hyperparameters and the margin charts."""
        self.logger.experiment.add_custom_scalars(_margin_charts(list(values)))
        self.logger.log_hyperparams(settings, dict(values), step=episodes)

    def close(self) -> None:
        self.logger.experiment.close()


def _margin_charts(tags: list[str]) -> dict[str, dict[str, Any]]:
    """A shaded band for each lower and upper pair, around its value or along its lower end."""
    layout: dict[str, dict[str, Any]] = defaultdict(dict)
    for stem in (tag.removesuffix("lower") for tag in tags if tag.endswith("lower")):
        if f"{stem}upper" in tags:
            line = f"{stem}value" if f"{stem}value" in tags else f"{stem}lower"
            series = [line, f"{stem}lower", f"{stem}upper"]
            layout["brackets"][stem.rstrip("/_")] = ["Margin", series]
    return layout
