"""Fitted Q iteration (Ernst, Geurts and Wehenkel, 2005), with scikit-learn's boosted trees."""

import torch

from orl_torch.offline.learners.approximate import Approximate, standard_error
from orl_torch.offline.observed.crossfit import Lesson
from orl_torch.offline.observed.regression import Boosted, spans
from orl_torch.policies.critics import Critic, Stage, TreeCritic, charged


class FittedQ(Approximate):
    """Q_h = the regression of r + discount * max_a Q_(h+1)(x', a), backward from the last step.

    Each regression is linear plus boosted trees, and the maximum is over the actions on offer,
    less their charge. `policy` gives a `Policy` for observations, and [H, S, A] for states.
    """

    def critics(self, lesson: Lesson) -> dict[str, Critic]:
        data, task, offered = lesson.data, lesson.task, lesson.behavior(lesson.data.next_x)
        later, error, stages = 0 * data.reward, torch.zeros(task.horizon).double(), []
        for steps, rows, before in spans(data, task.horizon, lesson.pooled):
            fit, x = Boosted(data.select(rows), lesson.actions), data.next_x[before]
            leaves, fits = None, []
            for step in steps:
                residuals = fit.fit((data.reward + task.discount * later)[rows, None])
                error[step], later = self.pessimism * standard_error(residuals), 0 * later
                q = fit.q(x, leaves := leaves or fit.leaves(x))[..., 0]
                chances = lesson.within_allowed(offered[before], step, before)
                later[before] = charged(q, error[step], chances).amax(-1)
                fits.append((fit.linear, *fit.values))
            linear, *values = (torch.stack(own)[..., 0] for own in zip(*fits, strict=True))
            stages.append(Stage(torch.tensor(steps), linear, tuple(fit.forests), tuple(values)))
        return {"the boosted trees": TreeCritic(tuple(stages), error)}
