"""The default learner for observations."""

from collections.abc import Sequence
from typing import Any

from orl_torch.checks import InputError
from orl_torch.offline.learners.anchors import Anchors
from orl_torch.offline.learners.approximate import PESSIMISM, Approximate
from orl_torch.offline.learners.fitted_q import FittedQ
from orl_torch.offline.observed.crossfit import Lesson
from orl_torch.policies.critics import Critic

ANCHOR_MODEL: dict[str, Any] = {"hidden": None, "passes": 6}
"""On a small log, a wider network trained for longer does better alone, but not in the mean."""


class Blend(Approximate):
    """The mean of the action values of its `members`: by default, `FittedQ` and `Anchors`.

    Trees and networks err in different places. `learn` also scores each member by itself, the
    logging policy and the constant actions, and hands over one that is clearly better.
    `pessimism` is that of the default members.
    """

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

    def critics(self, lesson: Lesson) -> dict[str, Critic]:
        return self.critics_of_each([lesson])[0]

    def critics_of_each(self, lessons: Sequence[Lesson]) -> list[dict[str, Critic]]:
        each: list[dict[str, Critic]] = [{} for _ in lessons]
        for number, member in enumerate(self.members, 1):
            for critics, own in zip(each, member.critics_of_each(lessons), strict=True):
                for name, critic in own.items():
                    critics[f"{name} (member {number})" if name in critics else name] = critic
        return each
