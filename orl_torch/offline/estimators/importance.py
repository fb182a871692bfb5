"""Per-decision importance sampling (Precup, Sutton and Singh, 2000)."""

from torch import Tensor

from orl_torch.offline.estimators.base import CrossFitted, unless_dead
from orl_torch.offline.estimators.weights import normalised, products
from orl_torch.offline.inference.scores import Scored
from orl_torch.offline.nuisance.held_out import HeldOut


class ImportanceSampling(CrossFitted):
    """The mean over episodes of the sum over h of discount^h * (ratio_0 ... ratio_h) * r_h.

    ratio_h = pi(a_h | s_h) / mu(a_h | history), with mu the logged or the fitted behavior policy.
    It is unbiased if mu is right, but its variance can grow exponentially with the horizon.
    """

    name = "is"

    def score(self, held_out: HeldOut) -> Scored:
        fit = held_out.fit
        raw = products(fit.episodes, held_out.ratio, fit.task.horizon)
        size = normalised(held_out, raw).effective_size
        # No row speaks for an unsupported visit, or for anything after it.
        least, most = fit.range[:, :-1]
        bias_bound = float(held_out.unsupported_mass @ (most.clamp(min=0) - least.clamp(max=0)))
        scored = Scored(self._scores(held_out, raw), fit.episodes.group, self.name, size)
        return unless_dead(
            scored.widened(
                "unsupported", *(max(bias_bound, x) for x in held_out.bias_bounds(scored.value))
            )
        )

    def _scores(self, held_out: HeldOut, raw: Tensor) -> Tensor:
        episodes, task = held_out.fit.episodes, held_out.fit.task
        discounted = (
            task.paid(episodes.log, episodes.step) * task.discount ** episodes.step.double()
        )
        return episodes.episode.bincount(raw * discounted)
