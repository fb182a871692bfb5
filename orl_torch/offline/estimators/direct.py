"""The direct method: the policy's value in the fitted model."""

from orl_torch.offline.estimators.base import CrossFitted
from orl_torch.offline.estimators.marginal import MarginalDoublyRobust
from orl_torch.offline.inference.scores import Scored
from orl_torch.offline.nuisance.held_out import HeldOut


class Direct(CrossFitted):
    """V(s_0) in `TabularModel.fit(log).mdp(...)`, or by fitted Q evaluation on measurements.

    The interval is the delta method's: the marginal doubly robust scores are its influences.
    """

    def score(self, held_out: HeldOut) -> Scored:
        value, name = held_out.plug_in()
        marginal = MarginalDoublyRobust().score(held_out)
        correction = marginal.value - value
        direct = marginal._replace(scores=marginal.scores - correction, estimator=name)
        if held_out.is_smoothed:  # so the interval also spans what the weights would correct
            return direct.reaching("smoothing", correction)
        return direct
