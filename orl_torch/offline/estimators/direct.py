"""The direct method: the policy's value in the counted model."""

from orl_torch.models import TabularModel
from orl_torch.offline.estimators.base import CrossFitted
from orl_torch.offline.estimators.marginal import MarginalDoublyRobust
from orl_torch.offline.estimators.residuals import Residuals
from orl_torch.offline.scores import Scored
from orl_torch.planning import evaluate


class Direct(CrossFitted):
    """V(s_0) in `TabularModel.fit(log).mdp(...)`, which pools all steps.

    The interval is the delta method's: the marginal doubly robust scores are its influences.
    """

    def score(self, found: Residuals) -> Scored:
        log, task = found.fit.episodes.log, found.fit.task
        model = TabularModel(log.state_labels, log.action_labels).fit(log)
        mdp = model.mdp(task.horizon, task.rewards, task.discount, per_step=True)
        value = evaluate(mdp, found.candidate.policy).value.item()
        spread = MarginalDoublyRobust().score(found)
        return spread._replace(scores=spread.scores - spread.value + value, estimator="direct")
