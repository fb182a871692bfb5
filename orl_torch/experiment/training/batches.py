"""The LightningDataModule: batches of distinct transitions with their counts."""

from collections.abc import Iterator
from functools import cached_property

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from orl_torch.data import Log, Transitions
from orl_torch.models import TransitionModel


class TransitionData(LightningDataModule):
    """Holds out a share of the episodes, if asked. An epoch's cost ignores repeated transitions."""

    def __init__(
        self, model: TransitionModel, log: Log, batch_size: int, held_out: float, seed: int
    ) -> None:
        super().__init__()
        self.batch_size = batch_size
        self.training = model.seen
        self.held_out: Transitions | None = None
        self._log = log
        self._labels = model.state_labels, model.action_labels
        self._kept_back: Tensor | None = None
        if held_out and log.episodes > 1:
            kept_back = held_out_rows(log, held_out, seed)
            parts = [model.tally(log.select(rows)) for rows in (~kept_back, kept_back)]
            if all(len(part.times) for part in parts):
                self.training, self.held_out = parts
                self._kept_back = kept_back

    @cached_property
    def logs(self) -> list[Log]:
        """The episodes of the training transitions, and then those of any held-out ones."""
        log = self._log.relabel(*self._labels)
        if self._kept_back is None:
            return [log]
        return [log.select(~self._kept_back), log.select(self._kept_back)]

    def __len__(self) -> int:
        return -(-len(self.training.times) // self.batch_size)

    def parts(
        self, device: torch.device, dtype: torch.dtype
    ) -> tuple[Transitions, Transitions | None]:
        """The training and the held-out transitions, on `device` and in `dtype`."""

        def moved(part: Transitions) -> Transitions:
            return part._replace(times=part.times.to(dtype)).to(device)

        return moved(self.training), None if self.held_out is None else moved(self.held_out)

    def train_dataloader(self) -> "Shards":
        assert self.trainer is not None
        return Shards(self, self.trainer.global_rank, self.trainer.world_size)


def held_out_rows(log: Log, share: float, seed: int) -> Tensor:
    """The rows [N] of random groups that hold about a `share` of the episodes: some, never all.

    Where the groups are too large for that, single episodes are drawn.
    """
    wanted = min(max(1, round(share * log.episodes)), log.episodes - 1)
    rows, episodes = _drawn(log.group_index, log.is_first, wanted, seed)
    return (
        rows if 2 * episodes >= wanted else _drawn(log.episode_index, log.is_first, wanted, seed)[0]
    )


def _drawn(unit: Tensor, first: Tensor, wanted: int, seed: int) -> tuple[Tensor, int]:
    """The rows [N] of whole units with about the `wanted` episodes, and how many they have."""
    sizes = unit[first].bincount()
    turns = torch.randperm(len(sizes), generator=torch.Generator().manual_seed(seed)).argsort()
    chosen: list[int] = []
    missing = wanted
    for number, size in zip(turns.tolist(), sizes.cpu()[turns].tolist(), strict=True):
        if size <= 2 * missing and len(chosen) < len(sizes) - 1:  # it brings the count nearer
            chosen.append(number)
            missing -= size
    return torch.isin(unit, unit.new_tensor(chosen)), wanted - missing


class Shards:
    """One process's share of every batch. Lightning's sampler would repeat rows to pad them."""

    def __init__(self, data: TransitionData, rank: int, processes: int) -> None:
        self.data, self.share = data, slice(rank, None, processes)

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[Transitions]:
        training = self.data.training
        # Drawn from the global stream, which every process seeds alike as an epoch starts.
        for rows in torch.randperm(len(training.times)).split(self.data.batch_size):
            yield training.select(rows[self.share])
