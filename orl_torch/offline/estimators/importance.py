"""Per-decision importance sampling (Precup, Sutton and Singh, 2000)."""

from torch import Tensor

from orl_torch.offline.estimators.base import CrossFitted, unless_dead
from orl_torch.offline.estimators.held_out import HeldOut
from orl_torch.offline.estimators.weights import normalised, products
from orl_torch.offline.scores import Scored


class ImportanceSampling(CrossFitted):
    """The mean over episodes of the sum over h of discount^h * (ratio_0 ... ratio_h) * r_h.

    ratio_h = pi(a_h | s_h) / mu(a_h | history), with mu the logged or the fitted behavior policy.
    It is unbiased if mu is right, but its variance can grow exponentially with the horizon.
    """

    name = "is"

    def score(self, found: HeldOut) -> Scored:
        fit = found.fit
        raw = products(fit.episodes, found.ratio, fit.task.horizon)
        size = normalised(found, raw).effective_size
        # No row speaks for an unsupported visit, or for anything after it.
        least, most = fit.range[:, :-1]
        doubt = float(found.leaving @ (most.clamp(min=0) - least.clamp(max=0)))
        scored = Scored(self._scores(found, raw), fit.episodes.group, self.name, size)
        return unless_dead(scored.widened(*(max(doubt, x) for x in found.slack(scored.value))))

    def _scores(self, found: HeldOut, raw: Tensor) -> Tensor:
        episodes, task = found.fit.episodes, found.fit.task
        discounted = (
            task.paid(episodes.log, episodes.step) * task.discount ** episodes.step.double()
        )
        return episodes.episode.bincount(raw * discounted)
