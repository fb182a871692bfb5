"""Weighted per-decision importance sampling (Thomas and Brunskill, 2016)."""

from torch import Tensor
from torch.nn.functional import pad

from orl_torch.offline.estimators.importance import ImportanceSampling
from orl_torch.offline.nuisance.held_out import HeldOut


class WeightedImportanceSampling(ImportanceSampling):
    """The sum over h of discount^h times the mean of r_h, weighted by ratio_0 ... ratio_h.

    An episode that has ended keeps its last weight and earns nothing.
    """

    name = "wis"

    def _scores(self, held_out: HeldOut, raw: Tensor) -> Tensor:
        """The estimate plus each episode's influence on it."""
        episodes, task = held_out.fit.episodes, held_out.fit.task
        paid = task.paid(episodes.log, episodes.step)
        step, ended = episodes.step.clamp(max=task.horizon - 1), raw * episodes.log.terminated
        going, over, earned = (step.bincount(x, task.horizon) for x in (raw, ended, raw * paid))
        total = (going + over.cumsum(0) - over).clamp(min=1e-300)
        mean, rate = earned / total, task.powers / total
        afterwards = pad((rate * mean).flip(0).cumsum(0).flip(0)[1:], (0, 1))
        influence = raw * rate[step] * (paid - mean[step]) - ended * afterwards[step]
        return task.powers @ mean + episodes.count * episodes.episode.bincount(influence)
