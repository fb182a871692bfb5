"""The default estimator: doubly robust, with the weights that the log's diagnosis calls for."""

from orl_torch.offline.estimators import ladder
from orl_torch.offline.estimators.base import CrossFitted
from orl_torch.offline.estimators.marginal import MarginalDoublyRobust
from orl_torch.offline.estimators.residuals import Residuals
from orl_torch.offline.scores import Scored


class Auto(CrossFitted):
    """The full product of ratios if it is affordable, and else the marginal weights.

    If history matters, the product covers as many of the last steps as the log can afford.
    """

    sceptical = True
    granted = False
    """Whether a Markov state is assumed anyway, so that doing without it buys nothing."""

    def score(self, found: Residuals) -> Scored:
        return ladder.climb(found, lambda: MarginalDoublyRobust().score(found), self.granted)


class Markov(Auto):
    """The default, for a result that rests on a Markov state already."""

    granted = True
