"""Does the step, or what was done earlier, add to the observation and the action?"""

import re

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from orl_torch.checks import InputError
from orl_torch.models.observed.ridge import Regression, with_intercept
from orl_torch.offline.core.diagnosis import Diagnosis
from orl_torch.offline.core.significance import p_value
from orl_torch.offline.nuisance.features.basis import basis
from orl_torch.offline.nuisance.features.regression import Boosted
from orl_torch.offline.nuisance.features.trajectories import Trajectories

ROWS_TESTED, MAX_CROSSED = 2**16, 32
SIGNIFICANT = 25.0
"""The fall in a sum of squares that counts, in residual variances."""
OF_STEPS, OF_HISTORY = 0.005, 0.002
"""And as a share of the whole sum. No regression fits exactly, and in a large log that shows."""
FEW_EPISODES, RARE_SHARE, RARE_LEVEL = 20, 0.1, 1e-4
"""With more episodes, a category's own counts give the logging policy's chances well enough."""
MOSTLY = 0.8
"""With a larger share of its cells in categories without an input, a column is as good as lost."""
_AMOUNT = re.compile(r"\W*\d[\d.,]*(\s*[^\d\s.,]|\s)")
"""A number with a unit, or the first of a list."""


def diagnose_features(episodes: Trajectories, known: Diagnosis) -> Diagnosis:
    """By regressions of the reward, of ending and of each next input."""
    if len(episodes.by_step) < 2:
        return known
    rows = episodes.training(None, ROWS_TESTED)
    data, last = episodes.steps(rows), len(episodes.by_step) - 1
    taken = one_hot(episodes.log.action, episodes.actions) - episodes.chances
    earlier = taken.roll(1, 0) * ~episodes.first.unsqueeze(-1), episodes.running(taken)
    past = torch.cat([earlier[0][rows], earlier[1][rows] / (data.step[:, None] + 1) ** 0.5], 1)
    times = torch.stack([data.x[:, -1], data.step == 0, data.step == last], 1).double()
    drift = data.x[:, -1:] * data.x[:, : min(MAX_CROSSED, data.x.shape[1] - 1)]
    features, times = basis(data.x), torch.cat([times, drift], 1)
    outcomes = (
        (data.reward.unsqueeze(-1), torch.ones_like(data.moved), 1),
        (data.ended.double().unsqueeze(-1), data.known, 1),
        (data.next_x[:, :-1].double(), data.moved, 5),  # most inputs may not matter at all
    )
    steps_differ = history = False
    for y, used, weight in (one for one in outcomes if one[0][one[1]].numel()):
        y, action = y[used] - y[used].mean(0), data.action[used]
        plain = _residuals(features[used], action, y)
        timed = _residuals(with_intercept(times[used]), action, plain)
        # The past would also explain what a smooth fit misses of the present.
        left = Boosted(data.select(used), episodes.actions).fit(timed) if y.shape[1] == 1 else timed
        informed = _residuals(with_intercept(past[used]), action, left)
        steps_differ |= _falls(y, plain, timed, weight * OF_STEPS)
        history |= _falls(y, left, informed, weight * OF_HISTORY)
    return known._replace(steps_differ=steps_differ, history_matters=history)


def unused_text(episodes: Trajectories) -> tuple[str, ...]:
    """The columns of text of which the inputs lose most, so that no policy can go by them.

    Such a column is refused, unless the log gets no interval anyway, or its categories have enough
    episodes to be adjusted for by their own counts.
    """
    names = []
    observations = episodes.observations
    for column, values in zip(observations.columns, observations.values.T, strict=True):
        if column.categories is None or (values == values[0]).all():
            continue
        filled = ~values.isnan()
        codes = values.nan_to_num(-1).long()
        lost = filled & ~torch.isin(codes, torch.tensor(episodes.encoder.categories_used(column)))
        if not _matters(column.categories, codes[lost], filled):
            continue
        names.append(column.name)
        shown = ((codes + 1) * episodes.count + episodes.episode).unique() // episodes.count
        lost &= shown.bincount()[codes + 1] < FEW_EPISODES
        if _matters(column.categories, codes[lost], filled) and not episodes.too_few:
            raise InputError(
                f"{column.name} holds text such as {column.categories[codes[lost][0]][:40]!r}, and "
                "too few episodes or groups share its values to learn from: write it as plain "
                "numbers, one to a column, merge its categories, or leave it out"
            )
    return tuple(names)


def _matters(categories: tuple[str, ...], lost: Tensor, filled: Tensor) -> bool:
    """Whether the codes `lost` [n] are most of the `filled` cells [N], or are amounts."""
    if len(lost) <= RARE_SHARE * len(filled):
        return False
    examples = [categories[code] for code in lost[:: 1 + len(lost) // 100].tolist()]
    amounts = sum(bool(_AMOUNT.match(text)) for text in examples)
    return 2 * amounts > len(examples) or len(lost) > MOSTLY * int(filled.sum())


def check_rare_categories(episodes: Trajectories) -> None:
    """Refuse a confounder that the log has but that no fit can use, as a code for each doctor."""
    log, encoder, first = episodes.log, episodes.encoder, episodes.first
    names = [encoder.columns[column].name for column in encoder.levels[0].tolist()]
    taken = (one_hot(log.action, episodes.actions) - episodes.chances)[first]
    returns = episodes.episode.bincount(episodes.paid)
    for name, codes in episodes.shared_categories().items() if log.propensity is None else ():
        flagged = encoder.levels[1, [own == name for own in names]] + 1
        rare = (
            ~torch.isin(codes[first], flagged)
            & (codes[first].bincount() < FEW_EPISODES)[codes[first]]
        )

        def goes_by(y: Tensor, rare: Tensor = rare, group: Tensor = codes[first]) -> bool:
            y = y[rare] - y[rare].mean()
            return p_value(y, group[rare], torch.ones_like(y)) < RARE_LEVEL

        if rare.double().mean() > RARE_SHARE and goes_by(returns) and any(map(goes_by, taken.T)):
            raise InputError(
                f"both the actions and the rewards go by {name}, whose categories are too many and "
                "too rare to adjust for: merge them, describe them by numbers, or log propensities"
            )


def _residuals(inputs: Tensor, action: Tensor, y: Tensor) -> Tensor:
    """After what all actions share, and then what each one adds."""
    left = Regression(inputs).fit(y)[1]
    for rows in (action == own for own in action.unique()):
        left[rows] = Regression(inputs[rows]).fit(left[rows])[1]
    return left


def _falls(y: Tensor, before: Tensor, after: Tensor, share: float) -> bool:
    whole, first, second = (x.square().sum(0) for x in (y, before, after))
    return bool((first - second > (share * whole).maximum(SIGNIFICANT * first / len(y))).any())
