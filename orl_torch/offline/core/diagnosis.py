"""What the tests of a log found."""

from typing import NamedTuple


class Question(NamedTuple):
    """What the user must settle before any gain is claimed.

    `text` says what was found and how to settle it. Until then, it may `bias_values` too.
    """

    text: str
    bias_values: bool = True


class Diagnosis(NamedTuple):
    """What a log showed to be wrong with one table for all steps.

    Attributes:
        steps_differ: outcomes, or the available actions, depend on the step.
        history_matters: outcomes depend on the episode's past.
        time_limit: the number of steps after which every episode was ended.
        wrong_propensities: the logged ones cannot be the chances of the actions taken.
        late: how many episodes start after the log's first step.
        left_out: those are left out, as the logged step matters and not the time since entry.
        questions: what the user must settle before any gain is claimed.
        unused: columns of text that no policy can go by.
        controls: the columns that were named as controls.
        constant_controls: those of them that never vary, which are listed here alone.
        confounders: the group or the order of the rows, if it became a control by itself.
        alone: each control's name, and the share of episodes that have a level of it to themselves,
            where that is many.
        adaptive: the behavior policy changed along the log.
        by_whole_groups: the actions go by the group alone, so that it cannot be adjusted for.
    """

    steps_differ: bool = False
    history_matters: bool = False
    time_limit: int | None = None
    wrong_propensities: bool = False
    late: int = 0
    left_out: bool = False
    questions: tuple[Question, ...] = ()
    unused: tuple[str, ...] = ()
    controls: tuple[str, ...] = ()
    constant_controls: tuple[str, ...] = ()
    confounders: tuple[str, ...] = ()
    alone: tuple[tuple[str, float], ...] = ()
    adaptive: bool = False
    by_whole_groups: bool = False

    @property
    def per_step(self) -> bool:
        return self.steps_differ or self.history_matters
