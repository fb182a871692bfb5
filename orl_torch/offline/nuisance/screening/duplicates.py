"""Telling episodes that were copied from episodes that are alike by chance.

A copy in another fold lets a policy be scored on what it was fitted to, and it counts twice.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from orl_torch.data import Log
from orl_torch.data.hashing import by_episode, hashed
from orl_torch.data.ordering import episode_order, row_numbers
from orl_torch.offline.core.diagnosis import Question
from orl_torch.offline.nuisance.screening.states import States

MATERIAL, MIN_SETS, MOST_COPIES = 0.05, 20, 100
"""The share of episodes that must be copies, in how many sets. Larger sets are common outcomes."""
RARELY_DIFFER = 0.05
"""Copies differ from each other under this share as often as other episodes do."""
COMMON = 0.1
GRID_WIDTHS, APART = (1 / 4, 1 / 32), 0.1
"""In standard deviations: the cells that copies may share, and the distance at which they end."""
SMOOTH = 0.3
EPISODES_SAMPLED, SUBSETS = 2**16, 12

COPIES = Question(
    "Many episodes repeat others, exactly or nearly, more often than chance explains. Remove the "
    "copies, or name what they share, such as the person, in columns.group."
)


def repeated_episodes(log: Log, states: States) -> Question | None:
    """A question if episodes look copied. A named group settles it."""
    if log.group is not None or log.episodes < 2 * MIN_SETS:
        return None
    hashes = _Hashes(log, states)
    copied = (
        _counts_have_a_factor(hashes.whole, hashes.beginning)
        or _counts_are_not_poisson(hashes.whole, hashes.without_rewards, hashes.returns)
        or _neighbours_agree(hashes.whole, hashes.without_rewards)
        or _returns_recur(hashes.without_rewards, hashes.returns)
        or hashes.first_observations_foretell()
        or any(_foretells(*question) for question in hashes.beginnings())
    )
    return COPIES if copied else None


class _Hashes:
    """Of a log's rows [N], in order, and of its episodes [E]."""

    def __init__(self, log: Log, states: States) -> None:
        order = episode_order(log.episode, log.step)
        self.log, self.episode = log, log.episode_index[order]
        self.episodes = int(self.episode[-1]) + 1
        self.place = row_numbers(self.episode)
        self.state, self.action = log.state[order], log.action[order]
        self.reward = torch.zeros(len(log)) if log.reward is None else log.reward[order]
        self.seen = states.key[order]
        self.measurements = states.measurements
        self.beginning = hashed(self.seen, self.action)[self.place == 0]
        moves = hashed(self.place + 1, self.seen, self.action, states.next_key[order])
        self.rows = hashed(moves, self.reward)
        self.whole, self.without_rewards = self._sums(self.rows), self._sums(moves)
        self.returns = self.episode.bincount(self.reward.double())

    def first_observations_foretell(self) -> bool:
        """Whether episodes with nearly one first observation share their actions and rewards."""
        if not self.measurements.shape[1]:
            return False
        first = self.measurements[self.state[self.place == 0]]
        centred = first - first.nanmean(0)
        standard = (centred / centred.square().nanmean(0).sqrt()).nan_to_num(0)
        futures = [self._sums(hashed(self.place + 1, x)) for x in (self.action, self.reward)]
        anywhere = torch.zeros_like(self.whole)
        return any(
            _foretells(key, anywhere, futures)
            and not all(_is_smooth(standard, key, future) for future in futures)
            for key in _keys(first, standard)
        )

    def beginnings(self) -> Iterator[tuple[Tensor, Tensor, list[Tensor]]]:
        """For `_foretells`: the first steps, what may explain the later ones, and those."""
        so_far = self.rows.cumsum(0) - self.rows
        starts = (self.place == 0).nonzero()[:, 0]
        for place in (2**k for k in range(min(int(self.place.max()).bit_length(), 6))):
            rows = (self.place == place).nonzero()[:, 0]
            past = so_far[rows] - so_far[starts[self.episode[rows]]]
            context = hashed(self.seen[rows], self.action[rows - 1])
            yield hashed(past, context), context, [self.whole[self.episode[rows]] - past]

    def _sums(self, hashes: Tensor) -> Tensor:
        return by_episode(hashes, self.episode, self.episodes)


def _keys(first: Tensor, standard: Tensor) -> Iterator[Tensor]:
    """Hashes [E] that copies share, from the `first` observations [E, d], also in `standard` units.

    An imputation changes some columns, so there are subsets. Noise moves them all, but not far.
    """
    cells = [hashed(i + 1, column) for i, column in enumerate(first.T)]
    draws = torch.rand(SUBSETS, len(cells), generator=torch.Generator().manual_seed(0))
    for chosen in (draws < torch.linspace(1, 0.3, SUBSETS).unsqueeze(-1)).unique(dim=0):
        yield sum((cells[i] for i in chosen.nonzero()[:, 0].tolist()), 0 * cells[0])
    for width in GRID_WIDTHS:
        yield hashed(*(standard / width).floor().T)


def _is_smooth(points: Tensor, key: Tensor, future: Tensor) -> bool:
    """Whether nearby `points` [E, d] with another `key` [E] share a `future` [E] too."""
    drawn = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))[: 2**13]
    some = drawn[: 2**9]
    distances = torch.cdist(points[some], points[drawn])
    copies = (distances < APART) | (key[some, None] == key[drawn])
    nearest = drawn[distances.masked_fill(copies, torch.inf).argmin(1)]
    usual = (future[some, None] != future[drawn]).double().mean()
    return bool((future[some] != future[nearest]).double().mean() <= SMOOTH * usual)


def _kinds(whole: Tensor) -> tuple[Tensor, Tensor]:
    """One episode of each distinct kind [K], and how many there are of it [K]."""
    _, index, counts = whole.unique(return_inverse=True, return_counts=True)
    return torch.empty_like(counts).scatter_(0, index, torch.arange(len(whole))), counts


def _counts_have_a_factor(whole: Tensor, beginning: Tensor) -> bool:
    """Whether nearly every kind of episode occurs a multiple of k times, as in a stacked file.

    A design may fix how often each `beginning` [E] is tried, but not how its outcomes divide.
    """
    examples, counts = _kinds(whole)
    counts = counts[_set_sizes(beginning[examples]) > 1]
    if len(counts) < MIN_SETS or (counts == 1).double().mean() > RARELY_DIFFER:
        return False
    return any((counts % k > 0).double().mean() <= RARELY_DIFFER for k in range(2, MOST_COPIES + 1))


def _neighbours_agree(whole: Tensor, cell: Tensor) -> bool:
    """Whether neighbours in the log that share a `cell` [E] share their rewards too, as in a join.

    So do those of a log that was sorted by its rewards, but there each kind is in one place.
    """
    stretches = len(whole.unique_consecutive())
    if stretches > (1 - MATERIAL) * len(whole) or stretches < 1.5 * len(whole.unique()):
        return False
    return _foretells(hashed(cell.unique_consecutive(return_inverse=True)[1]), cell, [whole])


def _counts_are_not_poisson(whole: Tensor, cell: Tensor, returns: Tensor) -> bool:
    """Whether too many episodes with noisy `returns` [E] occur exactly k times, for some k above 1.

    Among independent episodes each kind's count is nearly Poisson. The numbers f_k of kinds that
    occur k times then satisfy f_k^2 <= (k + 1) / k * f_(k-1) * f_(k+1), by Cauchy and Schwarz.
    """
    examples, counts = _kinds(whole)
    own_return = _set_sizes(returns[examples]) == 1
    cells = cell[examples][own_return]
    if len(cells) - len(cells.unique()) < MIN_SETS:  # the cell may fix the return
        return False
    f = counts[own_return].bincount(minlength=MOST_COPIES + 2).double()
    k = torch.arange(2, MOST_COPIES + 1)
    root, luck = f.sqrt(), 1.5  # three standard errors of a count's square root
    most = ((k + 1) / k).sqrt() * (root[k - 1] + luck) * (root[k + 1] + luck)
    excess = ((root[k] - luck).clamp(min=0).square() > most) & (f[k] >= MIN_SETS)
    return bool((f[k] * (k - 1))[excess].sum() >= MATERIAL * len(whole))


def _foretells(key: Tensor, context: Tensor, futures: list[Tensor]) -> bool:
    """Whether episodes with the same `key` share their `futures` more than `context` explains.

    All are [n]. Independent episodes that begin alike go on to differ.
    """
    if len(key) > EPISODES_SAMPLED:  # by the key, so that sets stay whole
        sample = (key >> 8) % (len(key) // EPISODES_SAMPLED + 1) == 0
        key, context, futures = key[sample], context[sample], [x[sample] for x in futures]
    sizes = _set_sizes(key)
    shared = (sizes > 1) & (sizes <= MOST_COPIES)
    sets = float((1 / sizes[shared]).sum())
    # Among episodes that are mostly unlike each other, a few sets are enough.
    fewest = MIN_SETS // 2 if (sizes == 1).sum() > 2 * sets else MIN_SETS
    if sets < fewest or shared.sum() - sets < MATERIAL * len(key):
        return False
    for future in futures:
        differing, expected = (_differing(x, future)[shared].sum() for x in (key, context))
        if expected < MIN_SETS or differing > RARELY_DIFFER * expected:
            return False
    return True


def _differing(key: Tensor, future: Tensor) -> Tensor:
    """For each episode [n], the share of the others with its `key` that have another `future`."""
    sizes = _set_sizes(key)
    return (sizes - _set_sizes(hashed(key, future))) / (sizes - 1).clamp(min=1)


def _set_sizes(key: Tensor) -> Tensor:
    _, index, counts = key.unique(return_inverse=True, return_counts=True)
    sizes: Tensor = counts[index].double()
    return sizes


def _returns_recur(cell: Tensor, returns: Tensor) -> bool:
    """Whether the `returns` [E] of one `cell` [E] tie far more often than they nearly tie.

    Rounding makes ties, but then as many pairs lie one unit apart. A price list makes them too, but
    then other cells show the same values.
    """
    order = episode_order(cell, returns)
    _, counts = hashed(cell[order], returns[order]).unique_consecutive(False, True)
    firsts = order[counts.cumsum(0) - counts]
    value = returns[firsts]
    own_cell = cell[firsts].unique_consecutive(return_inverse=True)[1]
    varied = (own_cell.bincount() >= MIN_SETS // 2)[own_cell] & (counts <= MOST_COPIES)
    tied = varied & (counts > 1) & (_set_sizes(value) == 1)
    if tied.sum() < MIN_SETS or (counts[tied] - 1).sum() < MATERIAL * len(cell):
        return False
    # Some values must be unique: most, if a common one such as zero suggests a list of prices.
    has_common_value = _set_sizes(returns).max() > COMMON * len(returns)
    if (counts == 1).double().mean() < (0.5 if has_common_value else MATERIAL):
        return False
    gaps = value.diff().masked_fill(own_cell.diff() != 0, torch.inf)
    unit = value.new_full((int(own_cell[-1]) + 1,), torch.inf)
    unit.scatter_reduce_(0, own_cell[1:], gaps, "amin")
    adjacent = (gaps < 1.5 * unit[own_cell[1:]]) & varied[1:] & varied[:-1]
    near = (counts[1:] * counts[:-1])[adjacent].sum()
    return bool((counts * (counts - 1) // 2)[tied].sum() > 2 * near)
