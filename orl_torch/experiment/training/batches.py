"""The LightningDataModule: batches of distinct transitions with their counts."""

from collections.abc import Iterator

import torch
from lightning.pytorch import LightningDataModule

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
        if held_out and log.episodes > 1:
            count = min(max(1, round(held_out * log.episodes)), log.episodes - 1)
            kept_back = log.folds(log.episodes, seed) < count
            parts = [model.tally(log.select(rows)) for rows in (~kept_back, kept_back)]
            if all(len(part.times) for part in parts):
                self.training, self.held_out = parts

    def __len__(self) -> int:
        return -(-len(self.training.times) // self.batch_size)

    def train_dataloader(self) -> "Shards":
        assert self.trainer is not None
        return Shards(self, self.trainer.global_rank, self.trainer.world_size)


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
