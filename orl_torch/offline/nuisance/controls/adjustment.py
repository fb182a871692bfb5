"""Choosing a log's controls, and adjusting its episodes for them."""

from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

import torch

from orl_torch.offline.core.controls import Control, ControlEffects
from orl_torch.offline.core.diagnosis import Diagnosis, Question
from orl_torch.offline.core.episodes import Episodes
from orl_torch.offline.core.probabilities import crossed
from orl_torch.offline.core.significance import p_value
from orl_torch.offline.core.task import Task
from orl_torch.offline.nuisance.controls.conditional import Conditional
from orl_torch.offline.nuisance.controls.detection import (
    GROUP,
    ORDER,
    OUTCOME_LEVEL,
    Confounding,
    fixes_actions,
)
from orl_torch.offline.nuisance.controls.effects import fitted_effect, shaped_rewards

MANY_ALONE = 0.02
"""The share of episodes without a peer in their level from which the verdict says so."""

SomeEpisodes = TypeVar("SomeEpisodes", bound=Episodes)


class Adjusted(NamedTuple, Generic[SomeEpisodes]):
    """`episodes` whose rewards lack the controls' `effects`, if there are any."""

    episodes: SomeEpisodes
    effects: ControlEffects | None
    diagnosis: Diagnosis


def adjusted(
    episodes: SomeEpisodes, task: Task, conditional: Conditional, known: Diagnosis
) -> Adjusted[SomeEpisodes]:
    """For the named controls, and for the group or the order of the rows if they confound."""
    controls = list(_named_controls(episodes, conditional))
    constant = tuple(x.name for x in controls if not x.level.any())
    controls = [x for x in controls if x.name not in constant]
    names = tuple(dict.fromkeys(x.name for x in controls))
    known = known._replace(controls=names, constant_controls=constant)
    if not episodes.too_few:
        tests = Confounding(episodes, task, conditional, tuple(controls))
        known = known._replace(adaptive=tests.is_adaptive)
        for test in (tests.group, tests.order):
            control = test()
            if control and not any(_is_within(other, control) for other in controls):
                controls.append(control)
    usable = []
    situation = crossed(conditional.cell, episodes.step)
    for control in controls:
        # Groups that each have a rule of their own are better adjusted for than only compared.
        by_state = control.name != GROUP and fixes_actions(control, episodes, situation)
        if by_state or fixes_actions(control, episodes, episodes.step):
            known = _not_adjustable(control.name, episodes, known)
        else:
            usable.append(control)
    if not usable:
        return Adjusted(episodes, None, known)
    alone = ((x.name, _share_alone(x, episodes)) for x in usable)
    known = known._replace(
        confounders=tuple(x.name for x in usable if x.name in (GROUP, ORDER)),
        alone=tuple((name, share) for name, share in alone if share >= MANY_ALONE),
    )
    if task.rewards is not None:  # then only the transitions are confounded, which weights undo
        return Adjusted(episodes.adjusted(tuple(usable), episodes.log.reward), None, known)
    rewards, effects = shaped_rewards(episodes, task, usable, conditional)
    return Adjusted(episodes.adjusted(tuple(usable), rewards), effects, known)


def _named_controls(episodes: Episodes, conditional: Conditional) -> Iterator[Control]:
    """A number may also be a code, as of a site. Then its values differ within its bins too."""
    if (named := episodes.log.controls) is None:
        return
    for column, values in zip(named.columns, named.values.T, strict=True):
        categories = Control.of_categories(column.name, values)
        if column.categories is not None:
            yield categories
            continue
        yield (number := Control.of_numbers(column.name, values, episodes.count))
        if number.deviation.any() and _share_alone(categories, episodes) < 0.5:
            residuals = episodes.paid - conditional.given_action(episodes.paid)
            residuals -= fitted_effect(number, residuals)
            if p_value(residuals, categories.level, torch.ones_like(residuals)) < OUTCOME_LEVEL:
                yield categories


def _is_within(finer: Control, coarser: Control) -> bool:
    """Whether each level of the first lies in one level of the second, so that it covers that."""
    return len(crossed(finer.level, coarser.level).unique()) == int(finer.level.max()) + 1


def _share_alone(control: Control, episodes: Episodes) -> float:
    own = crossed(control.level, episodes.episode)
    alone = control.level.bincount()[control.level] == own.bincount()[own]
    return float(alone[episodes.first].double().mean())


def _not_adjustable(name: str, episodes: Episodes, known: Diagnosis) -> Diagnosis:
    """No fit can tell the effect of a variable that fixes the action from the action's own."""
    known = known._replace(controls=tuple(x for x in known.controls if x != name))
    if episodes.log.propensity is not None:  # those already say how the actions were assigned
        return known
    if name == GROUP:  # as in a cluster-randomized trial
        return known._replace(by_whole_groups=True)
    if name == ORDER:
        text = (
            "The actions come in long runs, and the rewards drift with the order of the rows, so "
            "the two cannot be told apart. If that order means nothing, shuffle the episodes and "
            "number them afresh."
        )
    else:
        text = (
            f"The control {name} all but fixes the action, so the effects of the two cannot be "
            "told apart. If it was assigned at random, name it in columns.group instead."
        )
    return known._replace(questions=(*known.questions, Question(text)))
