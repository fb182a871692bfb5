"""From observations in any units to a matrix that networks, trees and regressions can all take."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from orl_torch.checks import check_size
from orl_torch.data import Column, Observations

MAX_LEVELS, MIN_GROUPS = 256, 5
"""A category gets an input if it is among the commonest, and enough independent units show it."""
MISSING, FARTHEST = -1, 8.0
_ROWS_FOR_QUANTILES = 2**17


@dataclass(frozen=True)
class Encoder:
    """Inputs [N, D]: the numbers, then flags for categories and missing cells, then the step.

    A number is held within the log's range, centred on its median, scaled by its spread, and
    compressed in the tails. A missing one is at the median.

    Attributes:
        columns: those that are used: all but constants, and text with no common category.
        numeric: where the numbers stand among them [n].
        scaling: each number's lowest, median and highest value, and its spread [4, n].
        levels: each flag's column and category, or `MISSING` [2, m].
        steps: in the log. Later ones are taken for its last.
    """

    columns: tuple[Column, ...]
    numeric: Tensor
    scaling: Tensor
    levels: Tensor
    steps: int

    @classmethod
    def fit(cls, observations: Observations, unit: Tensor, steps: int) -> "Encoder":
        """To the `observations` of N decisions, made in the independent units `unit` [N]."""
        columns, numeric, scaling, levels = list[Column](), [], [], []
        for column, values in zip(observations.columns, observations.values.T, strict=True):
            codes = values.nan_to_num(MISSING).contiguous()
            if column.categories is not None:
                own, varies = _common(codes.long(), unit), False
            else:
                present = values[~values.isnan()]
                own = [MISSING] * (0 < len(present) < len(values))
                varies = len(present) > 0 and bool(present.min() < present.max())
            if varies:
                numeric.append(len(columns))
                scaling.append(_scaling(present))
            elif not own:
                continue
            levels += [(len(columns), code) for code in own]
            columns.append(column)
        check_size("the inputs", rows=len(unit), inputs=len(numeric) + len(levels))
        return cls(
            tuple(columns),
            torch.tensor(numeric, dtype=torch.int64),
            torch.tensor(scaling, dtype=torch.float64).view(-1, 4).T,
            torch.tensor(levels, dtype=torch.int64).view(-1, 2).T,
            steps,
        )

    def __call__(self, observations: Observations, step: Tensor) -> Tensor:
        """The inputs [N, D] in float32, at the steps `step` [N]."""
        values, (low, centre, high, spread) = observations.like(self.columns).values, self.scaling
        z = values[:, self.numeric].clamp_(low, high).sub_(centre).div_(3 * spread).float()
        z = z.asinh_().mul_(3).nan_to_num_(0).clamp_(-FARTHEST, FARTHEST)
        progress = (step.clamp(max=self.steps - 1) - (self.steps - 1) / 2) * 3 / self.steps
        return torch.cat([z, self.flags(values), progress.float().unsqueeze(-1)], 1)

    def categories_used(self, column: Column) -> list[int]:
        """The codes of a `column` that have a flag, with `MISSING` if that has one."""
        if column not in self.columns:
            return []
        codes: list[int] = self.levels[1, self.levels[0] == self.columns.index(column)].tolist()
        return codes

    def without_rare_text(self) -> "Encoder":
        """With hashes for the categories that have no flag."""
        columns = (x.hashed_but_for(set(self.categories_used(x))) for x in self.columns)
        return replace(self, columns=tuple(columns))

    def flags(self, values: Tensor) -> Tensor:
        """Whether each row of `values`, in these columns, is at each of the `levels` [N, m]."""
        found = torch.empty(len(values), self.levels.shape[1], dtype=torch.bool)
        for i, (column, code) in enumerate(self.levels.T.tolist()):
            found[:, i] = (
                values[:, column].isnan() if code == MISSING else values[:, column] == code
            )
        return found


def _common(codes: Tensor, unit: Tensor) -> list[int]:
    units = int(unit.max()) + 1
    shown_by = (((codes + 1) * units + unit).unique() // units).bincount()
    rows = (codes + 1).bincount() * (shown_by >= MIN_GROUPS)
    counts, kept = rows.topk(min(MAX_LEVELS, int((rows > 0).sum())))
    return sorted((kept - 1).tolist()) if (counts < len(codes)).all() else []


def _scaling(present: Tensor) -> list[float]:
    sample = present[:: 1 + len(present) // _ROWS_FOR_QUANTILES]
    first, median, ninth = sample.quantile(sample.new_tensor([0.1, 0.5, 0.9])).tolist()
    spread = (ninth - first) / 2.56 or float(present.std())  # a normal's deciles are so far apart
    return [float(present.min()), median, float(present.max()), spread]
