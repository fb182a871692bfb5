"""The sequential doubly robust estimator (Jiang and Li, 2016), self-normalised."""

from orl_torch.offline.estimators.base import CrossFitted, unless_dead
from orl_torch.offline.estimators.weights import doubly_robust, normalised, products
from orl_torch.offline.inference.scores import Scored
from orl_torch.offline.nuisance.held_out import HeldOut


class DoublyRobust(CrossFitted):
    """V(s_0) + the sum over h of discount^h * (ratio_0 ... ratio_h) * (r_h + discount V' - Q).

    It needs no Markov state, but its weights die as the horizon grows.
    """

    def score(self, held_out: HeldOut) -> Scored:
        raw = products(held_out.fit.episodes, held_out.ratio, held_out.fit.task.horizon)
        return unless_dead(doubly_robust(held_out, normalised(held_out, raw), "dr"))
