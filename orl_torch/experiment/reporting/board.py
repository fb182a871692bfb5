"""A run's TensorBoard events."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from torch.utils.tensorboard import SummaryWriter

from orl_torch.experiment.reporting.pictures import any_script


class Board(SummaryWriter):
    """Curves against the number of episodes, pictures, and the run's settings."""

    def __init__(self, folder: Path) -> None:
        super().__init__(str(folder))

    def trace(self, values: Mapping[str, float], step: int) -> None:
        for tag, value in values.items():
            self.add_scalar(tag, value, step)
        self.flush()

    def picture(self, tag: str, figure: Figure, step: int) -> None:
        with any_script():
            self.add_figure(tag, figure, step, close=False)

    def settings(self, settings: Mapping[str, Any]) -> None:
        # `add_hparams` would declare one run's keys as those of all runs shown with it.
        summary = hparams_pb(_flatten(settings), trial_id="/".join(Path(self.log_dir).parts[-2:]))
        self._get_file_writer().add_summary(summary)  # type: ignore[no-untyped-call]

    def margins(self, tags: Collection[str]) -> None:
        """A shaded band for each lower and upper pair, around its value or along its lower end."""
        charts = {}
        for stem in (tag.removesuffix("lower") for tag in tags if tag.endswith("lower")):
            if f"{stem}upper" in tags:
                line = f"{stem}value" if f"{stem}value" in tags else f"{stem}lower"
                charts[stem.rstrip("/_")] = ["Margin", [line, f"{stem}lower", f"{stem}upper"]]
        if charts:
            self.add_custom_scalars({"brackets": charts})


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= _flatten(value, f"{prefix}{key}.")
        elif value is not None:
            flat[prefix + key] = value if isinstance(value, int | float) else str(value)
    return flat
