"""What was found and what is assumed, in plain words."""

from collections.abc import Iterator

from orl_torch.offline.core.diagnosis import Diagnosis
from orl_torch.offline.core.problem import Problem
from orl_torch.offline.inference.scores import Scored

NEARLY_CERTAIN, MOST_DECISIONS = 0.95, 0.85
"""A logging policy is called deterministic if it has such a propensity in so many decisions."""
ACTIONS_LISTED = 5

SELECTION_BIAS = (
    "This policy follows the log's noise more than chance allows, as if it was planned from this "
    "log, so it is valued by plans that had not seen the episodes that score them."
)
RELEARNED = (
    "This policy was planned from this log and follows the log's noise, so it is valued by plans "
    "that had not seen the episodes that score them."
)
IN_SAMPLE = (
    "This policy was learned from this log, so this value is in sample and bounds nothing from "
    "below. Its held-out value is the one that came with it."
)
NO_SPREAD = "All logged rewards are equal, which does not show that others are: give reward_range."
UNPROVED = (
    "The finite-sample proof needs one table for all steps, and no control, so this interval is "
    "not proved."
)
WHOLE_GROUPS = (
    "The episodes of a group all act alike, so groups are compared with each other: that takes "
    "actions to be assigned to them as if at random."
)
POOLED = "the state is Markov, nothing changes with the step"
PROVED = (
    f"Assumed: episodes are independent, {POOLED}, and nothing that the log lacks drove the logged "
    "decisions."
)
_RESTS_ON = {
    "direct": POOLED,
    "pooled_dr": POOLED,
    "fitted_q_evaluation": "the state is Markov",
    "marginal_dr": "the state is Markov",
    "last_k_dr": "the effects of actions more than {memory} back add up",
}


def finding(diagnosis: Diagnosis) -> str:
    """What the log's tests showed, and what is adjusted for."""
    late = "are left out" if diagnosis.left_out else "count their steps from their own first rows"
    found = {
        "the steps differ": diagnosis.steps_differ,
        "history matters beyond the state": diagnosis.history_matters,
        "the logging policy changes with the order of the rows": diagnosis.adaptive,
        f"a time limit ends every episode after {diagnosis.time_limit} steps, so values stop there "
        "and it is no chance of ending sooner": diagnosis.time_limit,
        "the logged propensities are not the chances of the actions taken, so fitted ones are "
        "used": diagnosis.wrong_propensities,
        f"{diagnosis.late:,} episodes start after the log's first step, and {late}": diagnosis.late,
        f"too few episodes or groups share any value of {', '.join(diagnosis.unused)} for a policy "
        "to go by it": diagnosis.unused,
    }
    listed = "; ".join(text for text, holds in found.items() if holds)
    summary = f"Found: {listed or 'no sign that the steps differ or that history matters'}."
    return " ".join([summary, *_adjustments(diagnosis)])


def _adjustments(diagnosis: Diagnosis) -> Iterator[str]:
    if diagnosis.controls:
        names = ", ".join(diagnosis.controls)
        yield f"The values are adjusted for {names}. No policy acts on a control."
    for name in diagnosis.constant_controls:
        yield f"The control {name} is empty or constant, so nothing is adjusted for it."
    for name in diagnosis.confounders:
        yield (
            f"{name.capitalize()} drives both the actions and the outcomes, so it is a control: "
            "the values are adjusted for it, and no policy acts on it."
        )
    for name, share in diagnosis.alone:
        yield f"{share:.0%} of the episodes share {name} with no other, and cannot be adjusted."
    if diagnosis.by_whole_groups:
        yield WHOLE_GROUPS


def assumption(scored: Scored, fit: Problem) -> str:
    """What the interval still rests on."""
    log = fit.episodes.log
    parts = ["episodes are independent" if log.group is None else "groups are independent"]
    if scored.estimator in _RESTS_ON:
        memory = "one step" if scored.memory == 1 else f"{scored.memory} steps"
        parts.append(_RESTS_ON[scored.estimator].format(memory=memory))
    if scored.estimator != "mean_return":
        logged = log.propensity is not None and scored.estimator not in (
            "direct",
            "fitted_q_evaluation",
        )
        hidden = "nothing that the log lacks drove the logged decisions"
        parts.append("the logged propensities are right" if logged else hidden)
    listed = f"{', '.join(parts[:-1])}, and {parts[-1]}" if len(parts) > 1 else parts[0]
    return " ".join(filter(None, [f"Assumed: {listed}.", _dropout(fit), _rare_outcomes(fit)]))


def determinism(fit: Problem) -> str:
    """A sentence if the logging policy left next to nothing to learn from; else nothing."""
    decisions = fit.episodes.step < fit.task.horizon
    share = float((fit.episodes.propensity[decisions] >= NEARLY_CERTAIN).double().mean())
    if share < MOST_DECISIONS:
        return ""
    return (
        f"The logging policy is nearly deterministic: {share:.0%} of its decisions were all but "
        "certain, so little or nothing can be learned about other actions."
    )


def _dropout(fit: Problem) -> str:
    shares = fit.dropout
    if not (shares > 0).any():
        return ""
    order = shares.nan_to_num(-1).argsort(descending=True, stable=True)
    actions = order[: int((~shares.isnan()).sum())].tolist()
    if len(actions) > ACTIONS_LISTED:
        actions = [*actions[: ACTIONS_LISTED - 1], actions[-1]]
    labels = fit.episodes.log.action_labels
    listed = ", ".join(f"{100 * shares[a]:.3g}% for {labels[a]}" for a in actions)
    return (
        f"The share of decisions after which a record is cut short is {listed}. That dropout is "
        "assumed to depend only on what was logged before it, and not on how things went on."
    )


def _rare_outcomes(fit: Problem) -> str:
    if fit.task.has_known_range:
        return ""
    rewards = fit.episodes.unadjusted.reward
    assert rewards is not None
    return (
        f"Rewards are assumed to stay within those logged, {rewards.min():.4g} to "
        f"{rewards.max():.4g}: if a rare outcome could lie far outside, give reward_range."
    )
