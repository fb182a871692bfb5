"""The marginal doubly robust estimator (Kallus and Uehara, 2020)."""

from orl_torch.offline.estimators.base import CrossFitted
from orl_torch.offline.estimators.residuals import Residuals
from orl_torch.offline.estimators.weights import doubly_robust, normalised
from orl_torch.offline.scores import Scored


class MarginalDoublyRobust(CrossFitted):
    """V(s_0) + the sum over h of discount^h * d_policy(s, a) / d_logger(s, a) * the residual.

    The occupancies d are each step's own if the log shows that steps differ, and are pooled over
    the steps if not. The state must be Markov.
    """

    def score(self, found: Residuals) -> Scored:
        if found.pooled is None:
            return doubly_robust(found, normalised(found, found.marginals), "marginal_dr")
        scored = found.pooled.scored(found.visits, found.unsupported)
        return scored.widened(*found.slack(scored.value))
