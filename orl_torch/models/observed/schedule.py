"""How `ObservationModel`s are trained, whoever runs the loop: `Schedule.run`, or Lightning."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from orl_torch.determinism import repeatable_training
from orl_torch.models.modes import evaluating
from orl_torch.models.observed.anchors import ObservationModel
from orl_torch.models.observed.stacking import Stack
from orl_torch.models.observed.steps import Steps
from orl_torch.models.stopping import BestEpoch, check_finite

ROUNDS, BATCHES_AN_EPOCH, WARM_UP = 5, 25, 20
LEARNING_RATE, VALUE_WEIGHT, LASSO = 0.01, 20.0, 0.15
ROWS_CHECKED = 2**13
PASSES = 20

NextValues = Callable[[ObservationModel], Tensor]
"""Plans in a model, and gives the next value of each of n moves at a few steps [n, T]."""


class Part:
    """Networks that stop together, with the rows [n] that they train on and those that check."""

    def __init__(self, networks: list[nn.Module], usable: Tensor, checking: Tensor) -> None:
        self.networks = nn.ModuleList(networks)
        self.training = (usable & ~checking).nonzero()[:, 0]
        self.checking = (usable & checking).nonzero()[:ROWS_CHECKED, 0]
        if len(self.training) < 2:
            self.training = usable.nonzero()[:, 0]
        if len(self.checking) < 2:
            self.checking = self.training
        self.best = BestEpoch()
        self.loss_before = math.inf
        self.stopped = len(self.training) == 0

    def start_round(self, loss: float) -> None:
        """From networks that have this held-out `loss`, which the round must improve on."""
        self.loss_before = loss
        self.best = BestEpoch()
        self.best.update(self.networks, loss)

    def end_round(self) -> None:
        self.best.restore(self.networks)
        self.stopped |= self.best.loss >= self.loss_before

    def snapshot(self) -> dict[str, Any]:
        return {
            "best_loss": self.best.loss,
            "best_weights": self.best.weights,
            "loss_before": self.loss_before,
            "stopped": self.stopped,
        }

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        self.best.loss = snapshot["best_loss"]
        self.best.weights = snapshot["best_weights"]
        self.loss_before = snapshot["loss_before"]
        self.stopped = snapshot["stopped"]


class Fit:
    """One `model` and its `data`. What it learns, and when it stops, depend on no other's."""

    def __init__(self, model: ObservationModel, data: Steps, plan: NextValues | None) -> None:
        self.model = model
        self.data = data
        self.plan = plan
        self.values: Tensor | None = None
        every = torch.ones_like(data.moved)
        self.heads = Part([model.heads, model.linear], every, data.checking)
        self.kernel = Part([model.features, model.rows], data.moved, data.checking)

    def held_out_losses(self) -> tuple[dict[str, float], dict[str, float]]:
        """Those of the heads and those of the kernel, by name."""
        device = self.model.ramp_edges.device
        with evaluating(self.model):
            heads = self.model.head_losses(self.data.gather(self.heads.checking).to(device))
            kernel = {}
            if len(rows := self.kernel.checking):
                values = None if self.values is None else self.values[rows].to(device)
                kernel = self.model.kernel_losses(self.data.gather(rows).to(device), values)
        return {k: float(x) for k, x in heads.items()}, {k: float(x) for k, x in kernel.items()}

    def end_epoch(self, epoch: int) -> dict[str, float]:
        heads, kernel = self.held_out_losses()
        check_finite(total := _total(heads | kernel), epoch, "check the feature map")
        for part, losses in ((self.heads, heads), (self.kernel, kernel)):
            if not part.stopped:
                part.best.update(part.networks, _total(losses))
        return heads | kernel | {"loss": total}

    def end_round(self) -> None:
        self.heads.end_round()
        self.kernel.end_round()

    def start_round(self) -> None:
        """Plan, for the values that the kernel is to predict."""
        if self.plan is not None and not self.kernel.stopped:
            values = self.plan(self.model).cpu()
            spread, centre = torch.std_mean(values, 0, correction=0)
            floor = 1e-6 * float(self.model.reward_scale[1])
            self.values = torch.zeros(self.data.rows, values.shape[1], dtype=torch.float32)
            self.values[self.data.moved] = ((values - centre) / (spread + floor)).float()
        for part, losses in zip((self.heads, self.kernel), self.held_out_losses(), strict=True):
            part.start_round(_total(losses))

    def snapshot(self) -> dict[str, Any]:
        return {
            "heads": self.heads.snapshot(),
            "kernel": self.kernel.snapshot(),
            "values": self.values,
        }

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        self.heads.restore(snapshot["heads"])
        self.kernel.restore(snapshot["kernel"])
        self.values = snapshot["values"]


class Schedule:
    """Rounds of Adam. The first fits the likelihood; each later one adds the next values' error.

    Likelihood alone would spend the anchors on what is easy to predict, whether it matters or not.
    After each round, a model's heads and its kernel each go back to their best epoch on its
    checking rows. Each stops after a round that gained nothing there.

    Args:
        fits: trained as one `Stack`. All or none of them have moves and a plan. The last one sets
            the size of a batch and of a round, and its losses are reported.
        passes: over its rows in a round, as far as that makes 4 to 10 epochs. A large log gets a
            few more.
    """

    def __init__(self, fits: Sequence[Fit], passes: int = PASSES) -> None:
        self.fits = fits
        self.stack = Stack([fit.model for fit in fits])
        self.model = self.stack.model
        last = fits[-1]
        rows = last.data.rows
        self.batch_size = min(max(256, rows // 128), 1024)
        epochs = round(passes * rows / (self.batch_size * BATCHES_AN_EPOCH))
        self.epochs_a_round = min(max(4, epochs), 10 + rows // 2**14)
        if last.plan is None:
            self.epochs_a_round *= 2
        self.epochs = self.epochs_a_round * (1 if last.plan is None else ROUNDS)
        self.epoch = 0
        self._moves_a_batch = max(
            2, round(self.batch_size * float(last.data.moved.double().mean()))
        )
        self._data = Steps._make(map(torch.cat, zip(*(fit.data for fit in fits), strict=True)))
        self._starts = [0, *accumulate(fit.data.rows for fit in fits[:-1])]
        self._values: Tensor | None = None
        self._lasso = torch.tensor([LASSO / math.sqrt(len(fit.heads.training)) for fit in fits])

    @property
    def work(self) -> float:
        """The multiply-adds of a batch: about one for each row and weight."""
        return self.batch_size * sum(x.numel() for x in self.model.parameters() if not is_lazy(x))

    @property
    def finished(self) -> bool:
        stopped = all(fit.heads.stopped and fit.kernel.stopped for fit in self.fits)
        return stopped or self.epoch >= self.epochs

    def run(self, device: torch.device | str = "cpu") -> None:
        """Train in plain torch."""
        self.model.to(device)
        optimizer, scheduler = self.optimization()
        with torch.enable_grad(), repeatable_training(self._device):
            while not self.finished:
                for batch in self:
                    optimizer.zero_grad()
                    self.losses(*batch).sum().backward()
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

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        """An epoch's batches: each model's rows [M, n] for its heads, and those for its kernel."""
        heads = self._draws([fit.heads for fit in self.fits], self.batch_size)
        moves = self._draws([fit.kernel for fit in self.fits], self._moves_a_batch)
        return zip(heads, moves, strict=True)

    def losses(self, rows: Tensor, moves: Tensor) -> Tensor:
        """Each model's loss [M] on a batch. Parts that have stopped in all models are left out."""
        model, device = self.model, self._device
        if self._data.x.device != device:
            self._data, self._lasso = self._data.to(device), self._lasso.to(device)
        if self._values is not None:
            self._values = self._values.to(device)
        total = torch.zeros_like(self._lasso)
        if rows.numel():
            losses = model.head_losses(self._data.gather(rows.to(device)))
            total = total + _total(losses) + self._lasso * model.input_penalty(model.heads)
        if moves.numel():
            moves = moves.to(device)
            values = None if self._values is None else self._values[moves]
            total = total + _total(model.kernel_losses(self._data.gather(moves), values))
            if not model.own:
                weight = 1 if values is None else VALUE_WEIGHT
                total = total + weight * self._lasso * model.input_penalty(model.features)
        return total

    @torch.no_grad()
    def end_epoch(self) -> dict[str, float]:
        """The last model's held-out losses, by name. After a round, it plans for the next."""
        self.epoch += 1
        self.stack.to_members()
        losses = [fit.end_epoch(self.epoch) for fit in self.fits]
        if self.epoch % self.epochs_a_round == 0:
            self.end_round()
            if not self.finished:
                self._start_round()
        return losses[-1]

    def end_round(self) -> None:
        """Take each model back to its best epoch."""
        self.stack.to_members()
        for fit in self.fits:
            fit.end_round()
        self.stack.from_members()

    def snapshot(self) -> dict[str, Any]:
        """Its state between two epochs, apart from the weights of `model` and the optimizer's."""
        return {"epoch": self.epoch, "fits": [fit.snapshot() for fit in self.fits]}

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        """Go on from the `snapshot` of a schedule for the same models and data."""
        self.epoch = snapshot["epoch"]
        for fit, own in zip(self.fits, snapshot["fits"], strict=True):
            fit.restore(own)
        self._join_values()

    def _start_round(self) -> None:
        for fit in self.fits:
            fit.start_round()
        self._join_values()

    def _join_values(self) -> None:
        values = [fit.values for fit in self.fits if fit.values is not None]
        self._values = torch.cat(values) if values else None

    def _draws(self, parts: list[Part], size: int) -> Tensor:
        """[batches, M, `size`] random training rows, or none if all these `parts` have stopped."""
        if all(part.stopped for part in parts):
            return torch.zeros(len(self), len(parts), 0, dtype=torch.int64)
        draws = []
        for part, start in zip(parts, self._starts, strict=True):
            generator = torch.Generator().manual_seed(torch.initial_seed() + self.epoch)
            places = torch.randint(len(part.training), (len(self), size), generator=generator)
            draws.append(start + part.training[places])
        return torch.stack(draws, 1)

    @property
    def _device(self) -> torch.device:
        return self.model.ramp_edges.device


def _total(losses: Mapping[str, Any]) -> Any:
    """Of numbers or of tensors."""
    return sum(VALUE_WEIGHT * x if name == "value" else x for name, x in losses.items())
