"""The default learner for observations."""

from collections.abc import Sequence
from typing import Any

from orl_torch.checks import InputError
from orl_torch.offline.learners.anchors import Anchors
from orl_torch.offline.learners.approximate import PESSIMISM, Approximate
from orl_torch.offline.learners.fitted_q import FittedQ
from orl_torch.offline.nuisance.features.training import TrainingFold
from orl_torch.policies.critics import Critic

ANCHOR_MODEL: dict[str, Any] = {"hidden": None, "passes": 6}
"""On a small log, a wider network trained for longer does better alone, but not in the mean."""


class Blend(Approximate):
    """The mean of the action values of its `members`: by default, `FittedQ` and `Anchors`.

    Trees and networks err in different places. `learn` also scores each member by itself, the
    logging policy and the constant actions, and hands over one that is clearly better.
    `pessimism` is that of the default members.
    """

    faces_rivals = True

    def __init__(
        self,
        pessimism: float = PESSIMISM,
        members: Sequence[Approximate] = (),
        state_features: Any = None,
    ) -> None:
        super().__init__(pessimism, state_features)
        self.members = list(members) or [FittedQ(pessimism), Anchors(pessimism, **ANCHOR_MODEL)]
        for member in self.members:
            if not isinstance(member, Approximate):
                raise InputError(f"a member must give action values, as FittedQ() does: {member!r}")
            if pessimism not in (PESSIMISM, member.pessimism):
                raise InputError(
                    "pessimism has no effect on members of your own: give each its own"
                )
            if member.state_features is not None:
                raise InputError("a member's state_features have no effect: give them to the blend")

    def critics(self, folds: Sequence[TrainingFold]) -> list[dict[str, Critic]]:
        each: list[dict[str, Critic]] = [{} for _ in folds]
        for number, member in enumerate(self.members, 1):
            for critics, own in zip(each, member.critics(folds), strict=True):
                for name, critic in own.items():
                    critics[f"{name} (member {number})" if name in critics else name] = critic
        return each
