"""The sequential doubly robust estimator (Jiang and Li, 2016), self-normalised."""

from orl_torch.offline.estimators.base import CrossFitted, unless_dead
from orl_torch.offline.estimators.held_out import HeldOut
from orl_torch.offline.estimators.weights import doubly_robust, normalised, products
from orl_torch.offline.scores import Scored


class DoublyRobust(CrossFitted):
    """V(s_0) + the sum over h of discount^h * (ratio_0 ... ratio_h) * (r_h + discount V' - Q).

    It needs no Markov state, but its weights die as the horizon grows.
    """

    def score(self, found: HeldOut) -> Scored:
        raw = products(found.fit.episodes, found.ratio, found.fit.task.horizon)
        return unless_dead(doubly_robust(found, normalised(found, raw), "dr"))
