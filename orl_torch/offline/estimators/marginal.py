"""The marginal doubly robust estimator (Kallus and Uehara, 2020)."""

from orl_torch.offline.estimators.base import CrossFitted
from orl_torch.offline.estimators.weights import doubly_robust, normalised
from orl_torch.offline.inference.scores import Scored
from orl_torch.offline.nuisance.held_out import HeldOut


class MarginalDoublyRobust(CrossFitted):
    """V(s_0) + the sum over h of discount^h * d_policy(s, a) / d_behavior(s, a) * the residual.

    The occupancies d are each step's own if the log shows that steps differ, and are pooled over
    the steps if not. The state must be Markov.
    """

    def score(self, held_out: HeldOut) -> Scored:
        if (pooled := held_out.pooled_scores()) is None:
            return doubly_robust(held_out, normalised(held_out, held_out.marginals), "marginal_dr")
        return pooled.widened("unsupported", *held_out.bias_bounds(pooled.value))
