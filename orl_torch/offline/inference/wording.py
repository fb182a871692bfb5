"""What was found and what is assumed, in plain words."""

from orl_torch.data import Log
from orl_torch.offline.core.diagnosis import Diagnosis
from orl_torch.offline.inference.scores import Scored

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
UNPROVED = "The finite-sample proof needs one table for all steps, so this interval is not proved."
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
    """One sentence on what the log's tests showed."""
    late = "are left out" if diagnosis.left_out else "count their steps from their own first rows"
    found = {
        "the steps differ": diagnosis.steps_differ,
        "history matters beyond the state": diagnosis.history_matters,
        f"a time limit ends every episode after {diagnosis.time_limit} steps, so values stop there "
        "and it is no chance of ending sooner": diagnosis.time_limit,
        "the logged propensities are not the chances of the actions taken, so fitted ones are "
        "used": diagnosis.wrong_propensities,
        f"{diagnosis.late:,} episodes start after the log's first step, and {late}": diagnosis.late,
        f"too few episodes or groups share any value of {', '.join(diagnosis.unused)} for a policy "
        "to go by it": diagnosis.unused,
    }
    listed = "; ".join(text for text, holds in found.items() if holds)
    return f"Found: {listed or 'no sign that the steps differ or that history matters'}."


def assumption(scored: Scored, log: Log) -> str:
    """One sentence on what the interval still rests on."""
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
    return f"Assumed: {', '.join(parts[:-1])}{', and ' * (len(parts) > 1)}{parts[-1]}."
