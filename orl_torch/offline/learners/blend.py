"""The default learner for observations."""

from collections.abc import Sequence

from orl_torch.offline.learners.anchors import Anchors
from orl_torch.offline.learners.approximate import PESSIMISM, Approximate
from orl_torch.offline.learners.fitted_q import FittedQ
from orl_torch.offline.observed.crossfit import Lesson
from orl_torch.policies.critics import Critic


class Blend(Approximate):
    """The mean of the action values of its `members`: by default, `FittedQ` and `Anchors`.

    Trees and networks err in different places. `learn` also scores each member by itself, the
    logging policy and the constant actions, and hands over one that is clearly better.
    """

    def __init__(self, pessimism: float = PESSIMISM, members: Sequence[Approximate] = ()) -> None:
        super().__init__(pessimism)
        self.members = list(members) or [FittedQ(pessimism), Anchors(pessimism)]

    def critics(self, lesson: Lesson) -> dict[str, Critic]:
        return {name: x for member in self.members for name, x in member.critics(lesson).items()}
