"""How an `ObservationModel` is trained, whoever runs the loop: `Course.run`, or Lightning."""

import copy
import math
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from orl_torch.checks import InputError
from orl_torch.determinism import repeatable_training
from orl_torch.models.modes import evaluating
from orl_torch.models.observed.anchors import ObservationModel
from orl_torch.models.observed.steps import Steps

ROUNDS, BATCHES_AN_EPOCH, WARM_UP = 5, 25, 20
LEARNING_RATE, VALUE_WEIGHT, LASSO = 0.01, 20.0, 0.15
ROWS_CHECKED = 2**13

Number = TypeVar("Number", float, Tensor)
NextValues = Callable[[ObservationModel], Tensor]
"""Plans in a model, and gives each row's next value at a few steps [N, T]."""


class Course:
    """Rounds of Adam. The first fits the likelihood; each later one adds the next values' error.

    Likelihood alone would spend the anchors on what is easy to predict, whether it matters or not.
    After each round the heads and the kernel each go back to their best epoch on the checking rows.
    """

    def __init__(self, model: ObservationModel, data: Steps, plan: NextValues | None) -> None:
        self.model, self.data, self.plan = model, data, plan
        self.training, self.checking = ((data.checking == x).nonzero()[:, 0] for x in (False, True))
        self.checking = self.checking[:ROWS_CHECKED] if len(self.checking) else self.training
        self.batch_size = min(max(256, data.rows // 128), 1024)
        rounds = ROUNDS if plan else 1
        self.epochs_a_round = min(max(4, round(data.rows**0.5 / 6)), 10 + data.rows // 2**14)
        self.epochs_a_round *= 1 if plan else 2
        self.epochs, self.epoch = rounds * self.epochs_a_round, 0
        self.values: Tensor | None = None
        self._best: dict[int, tuple[float, dict[str, Tensor]]] = {}
        self._parts = (
            nn.ModuleList([model.heads, model.linear]),
            nn.ModuleList([model.features, model.rows]),
        )

    @property
    def work(self) -> float:
        """The multiply-adds of a batch: about one for each row and weight."""
        return self.batch_size * sum(x.numel() for x in self.model.parameters() if not is_lazy(x))

    def run(self, device: torch.device | str = "cpu") -> None:
        """Train in plain torch."""
        self.model.to(device)
        optimizer, scheduler = self.optimization()
        with torch.enable_grad(), repeatable_training(self._device):
            while self.epoch < self.epochs:
                for rows in self:
                    optimizer.zero_grad()
                    self.loss(rows).backward()
                    optimizer.step()
                    scheduler.step()
                self.end_epoch()

    def optimization(self) -> tuple[torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler]:
        """In each round the rate warms up and falls to zero. The scheduler steps each batch."""
        steps = self.epochs_a_round * BATCHES_AN_EPOCH
        trained = [x for x in self.model.train().parameters() if x.requires_grad]
        optimizer = torch.optim.Adam(trained, LEARNING_RATE, fused=self._device.type == "cpu")
        return optimizer, torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda t: min(1, (t % steps + 1) / WARM_UP) * (1 - t % steps / steps)
        )

    def __len__(self) -> int:
        return BATCHES_AN_EPOCH

    def __iter__(self) -> Iterator[Tensor]:
        """An epoch's batches, as rows of the data."""
        generator = torch.Generator().manual_seed(torch.initial_seed() + self.epoch)
        draws = torch.randint(len(self.training), (len(self), self.batch_size), generator=generator)
        return iter(self.training[draws].unbind())

    def loss(self, rows: Tensor) -> Tensor:
        heads, kernel = _totals(self._losses(rows))
        of_heads, of_weights = self.model.spread_over_inputs()
        lasso = of_heads + of_weights * (1 if self.values is None else VALUE_WEIGHT)
        return heads + kernel + LASSO / math.sqrt(len(self.training)) * lasso

    @torch.no_grad()
    def end_epoch(self) -> dict[str, float]:
        """The losses of the checking rows, by name. After a round, it plans for the next."""
        with evaluating(self.model):
            losses = {name: float(x) for name, x in self._losses(self.checking).items()}
        totals, self.epoch = _totals(losses), self.epoch + 1
        if not math.isfinite(sum(totals)):
            raise InputError(f"training diverged in epoch {self.epoch}: check the feature map")
        for i, (part, total) in enumerate(zip(self._parts, totals, strict=True)):
            if i not in self._best or total < self._best[i][0]:
                self._best[i] = total, copy.deepcopy(part.state_dict())
        if self.epoch % self.epochs_a_round == 0:
            self.keep_best()
            if self.plan and self.epoch < self.epochs:
                self.values = self._scaled(self.plan(self.model))
        return losses | {"loss": sum(totals)}

    def keep_best(self) -> None:
        for i, (_, state) in self._best.items():
            self._parts[i].load_state_dict(state)
        self._best = {}

    @property
    def _device(self) -> torch.device:
        return self.model.ramp_edges.device

    def _losses(self, rows: Tensor) -> dict[str, Tensor]:
        if self.data.x.device != self._device:
            self.data = self.data.to(self._device)
        rows = rows.to(self._device)
        values = None if self.values is None else self.values[rows]
        losses: dict[str, Tensor] = self.model(self.data.select(rows), values)
        return losses

    def _scaled(self, values: Tensor) -> Tensor:
        spread, centre = torch.std_mean(values[self.data.moved], 0, correction=0)
        return ((values - centre) / (spread + 1e-6 * self.model.reward_scale[1])).float()


def _totals(losses: dict[str, Number]) -> tuple[Number, Number]:
    """Of the heads and of the kernel."""
    none = 0 * losses["reward"]
    kernel = losses.get("nll", none) + VALUE_WEIGHT * losses.get("value", none)
    return losses["reward"] + losses["end"], kernel
