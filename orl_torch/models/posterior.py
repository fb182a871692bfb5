"""A network as the prior and the counts as the data: a hierarchical Dirichlet posterior mean."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from scipy.sparse import csr_array
from torch import Tensor

from orl_torch.data import Transitions
from orl_torch.kernels import Kernel, LowRankKernel, ScaledKernel, SparseKernel
from orl_torch.kernels.axes import find, ravel

CONCENTRATIONS = (0.0, *(2.0**x for x in range(-6, 13)), 2.0**20)
_MAX_HELD_OUT, _MAX_CELLS, _CELLS_AT_ONCE = 2**14, 2**27, 2**21


class Concentration(NamedTuple):
    """How many transitions each prior is worth (MacKay and Peto, 1995).

        P(. | s, a) = (n(s, a, .) + pair * prior(. | s, a)) / (n(s, a) + pair)
        prior(. | s, a) = (n(s, .) + state * network(. | s, a)) / (n(s) + state)

    n(s, .) counts the state's transitions under all actions. At zero, this is the table.
    """

    pair: float
    state: float


UNIT_INFORMATION = Concentration(1.0, 1.0)
"""Each prior is worth one transition. It serves where nothing is held out to choose by."""


class Posterior:
    """The counts of the transitions `seen`, ready to be combined with a network's rows.

    A network that is given `one_hot` states knows nothing of a state without counts. Such a state
    gets the outcomes of the whole log, as it does in a table.
    """

    def __init__(self, seen: Transitions, states: int, actions: int, one_hot: bool) -> None:
        self.seen = seen
        self.states = states
        self.actions = actions
        totals = seen.times.new_zeros(states * actions)
        totals.scatter_add_(0, self._pairs(seen), seen.times)
        self.pair_totals = totals.view(states, actions)
        self.state_totals = self.pair_totals.sum(1, keepdim=True)
        self.one_hot = one_hot
        self.unknown = (self.state_totals == 0) & one_hot

    def shares(self, concentration: Concentration) -> Tensor:
        """[3, S, A]: how much of each row is its own counts, its state's and the network's."""
        return _shares(self.pair_totals, self.state_totals, concentration) * ~self.unknown

    def probability(
        self, batch: Transitions, network: Tensor, concentration: Concentration
    ) -> Tensor:
        """The posterior probability [N] of each outcome, given the `network`'s [N]."""
        seen, outcomes = self.seen, self.states + 1
        keys = self._pairs(seen) * outcomes + seen.outcome
        own = find(keys, self._pairs(batch) * outcomes + batch.outcome, self._frequencies()[0])
        state = self._in_state(batch)
        shares = self.shares(concentration)[:, batch.state, batch.action]
        mixed = shares[0] * own + shares[1] * state + shares[2] * network
        return torch.where(self.unknown[batch.state, 0], self._pooled()[batch.outcome], mixed)

    def kernels(self, concentration: Concentration, terminal: Tensor) -> list[Kernel]:
        """All terms of the posterior kernel but the network's. `terminal` states [S] get none."""
        seen, states = self.seen, self.states
        moved = seen.outcome < states
        own, state = self._frequencies()
        shares = self.shares(concentration)
        shape = (states, self.actions, states)
        values = own * shares[0, seen.state, seen.action]
        by_pair = SparseKernel(ravel(seen[1:4], shape)[moved], values[moved], shape)
        keys = seen.state * states + seen.outcome
        by_state = SparseKernel(keys[moved], state[moved], (states, 1, states))
        terms = [by_pair, ScaledKernel(shares[1], by_state)]
        filled = (self.unknown & ~terminal.unsqueeze(-1)).expand(-1, self.actions)
        if filled.any():
            weights = filled.unsqueeze(-1).to(own)
            terms.append(LowRankKernel(weights, self._pooled()[:states].unsqueeze(0)))
        return terms

    def choose(
        self, held_out: Transitions, network: Callable[[Tensor, Tensor], Tensor]
    ) -> Concentration:
        """The least concentrations whose Brier score on `held_out` is as good as any.

        A plan's error follows the squared error of a row, which that score measures. The
        likelihood would mostly reward mass on outcomes that are too rare to matter.

        Args:
            network: from N states and N actions to their rows [N, S + 1], with ending last.
        """
        held_out = held_out.select(~self.unknown[held_out.state, 0])
        if len(held_out.times) == 0:
            return UNIT_INFORMATION
        held_out = _sample(held_out, min(_MAX_HELD_OUT, _MAX_CELLS // self.states + 1))
        hits, products = self._moments(held_out, network)
        pairs = self.pair_totals[held_out.state, held_out.action].cpu().double()
        states = self.state_totals[held_out.state, 0].cpu().double()
        times = held_out.times.cpu().double()

        def scores(candidate: Concentration) -> Tensor:
            shares = _shares(pairs, states, candidate)
            squared_norm = (shares * (products * shares).sum(1)).sum(0)
            return 2 * (shares * hits).sum(0) - squared_norm

        def with_best_pair(state: float) -> Concentration:
            candidates = (Concentration(pair, state) for pair in CONCENTRATIONS)
            return max(candidates, key=lambda x: float(times @ scores(x)))

        least, most = CONCENTRATIONS[0], CONCENTRATIONS[-1]
        candidates = list(map(with_best_pair, (least, most) if self.one_hot else CONCENTRATIONS))
        state = _least_that_fits(candidates, scores, times).state
        # Of a one-hot state, the network knows only the counts that it would replace. It can gain
        # in score by spreading untried actions over all states, which a plan takes for a shortcut.
        # So it must also give the outcomes more probability than the state's own counts do.
        prior_share = 1 - _shares(pairs, states, candidates[-1])[0]
        if self.one_hot and (times * prior_share) @ (hits[2] - hits[1]) <= 0:
            state = least
        candidates = [Concentration(x, state) for x in CONCENTRATIONS]
        # The table is the null hypothesis: a few episodes often favour a worse network by chance.
        if _least_that_fits(candidates, scores, times, errors=2).pair == least:
            return candidates[0]
        return _least_that_fits(candidates, scores, times)

    def capped(self, concentration: Concentration, network: Tensor) -> Concentration:
        """With `pair` lowered as far as the leave-one-out likelihood of all the counts allows.

        A few held-out episodes miss errors of the network that the whole log shows plainly. The
        network has seen these counts, which flatters it, so they can only lower its weight.

        Args:
            network: its probability of each seen transition [N].
        """
        seen = self.seen
        left_out = seen.times.clamp(max=1)
        pair_total = self.pair_totals[seen.state, seen.action] - left_out
        state_total = self.state_totals[seen.state, 0] - left_out
        state_count = self._in_state(seen) * self.state_totals[seen.state, 0] - left_out
        rows = torch.stack(
            [
                (seen.times - left_out) / pair_total.clamp(min=1e-9),
                state_count.clamp(min=0) / state_total.clamp(min=1e-9),
                network,
            ]
        )

        def scores(candidate: Concentration) -> Tensor:
            probability = (_shares(pair_total, state_total, candidate) * rows).sum(0)
            return probability.double().clamp(min=1e-300).log()

        lower = [concentration._replace(pair=x) for x in CONCENTRATIONS if x <= concentration.pair]
        return _least_that_fits(lower, scores, seen.times.double())

    def _moments(
        self, held_out: Transitions, network: Callable[[Tensor, Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The three rows' probabilities of each outcome [3, N], and their products [3, 3, N]."""
        seen = self.seen.to(torch.device("cpu"))
        own, state = (x.cpu().double() for x in self._frequencies())
        shape = (self.states * self.actions, self.states + 1)
        by_pair = csr_array((own, (self._pairs(seen), seen.outcome)), shape)
        by_state = csr_array((state, (seen.state, seen.outcome)), shape)
        hits, products = [], []
        for batch in held_out.split(max(1, _CELLS_AT_ONCE // self.states)):
            predicted = network(batch.state, batch.action).cpu().double()
            batch = batch.to(torch.device("cpu"))
            counted = by_pair[self._pairs(batch).numpy()], by_state[batch.state.numpy()]
            rows = torch.stack([*(torch.from_numpy(x.toarray()) for x in counted), predicted])
            hits.append(rows[:, torch.arange(len(batch.times)), batch.outcome])
            products.append(torch.einsum("ins,jns->ijn", rows, rows))
        return torch.cat(hits, -1), torch.cat(products, -1)

    def _frequencies(self) -> tuple[Tensor, Tensor]:
        """Each seen transition's share [N] of its pair's counts, and of its state's."""
        seen = self.seen
        of_pair = seen.times / self.pair_totals[seen.state, seen.action]
        return of_pair, seen.times / self.state_totals[seen.state, 0]

    def _in_state(self, batch: Transitions) -> Tensor:
        """Each outcome's share [N] of its state's counts, under all actions."""
        seen, outcomes = self.seen, self.states + 1
        keys, slot = (seen.state * outcomes + seen.outcome).unique(return_inverse=True)
        shares = seen.times.new_zeros(len(keys)).scatter_add(0, slot, self._frequencies()[1])
        return find(keys, batch.state * outcomes + batch.outcome, shares)

    def _pooled(self) -> Tensor:
        """Each outcome's share [S + 1] of all the counts."""
        times = self.seen.times
        arrivals = times.new_zeros(self.states + 1).scatter_add(0, self.seen.outcome, times)
        return arrivals / times.sum()

    def _pairs(self, batch: Transitions) -> Tensor:
        return batch.state * self.actions + batch.action


def _least_that_fits(
    candidates: list[Concentration],
    scores: Callable[[Concentration], Tensor],
    times: Tensor,
    errors: int = 1,
) -> Concentration:
    """The first candidate whose total score is within so many standard `errors` of the best's.

    With one, that is the rule of Breiman et al. (1984). `scores` gives each of N transitions its
    own, and the log shows each of them `times` [N] times.
    """
    best = scores(max(candidates, key=lambda x: float(times @ scores(x))))

    def fits(candidate: Concentration) -> bool:
        losses = best - scores(candidate)
        total = times @ losses
        standard_error = (times @ (losses - total / times.sum()).square()).sqrt()
        return bool(total <= errors * standard_error)

    return next(filter(fits, candidates))


def _shares(pair_totals: Tensor, state_totals: Tensor, concentration: Concentration) -> Tensor:
    own, prior = _split(pair_totals, concentration.pair)
    state, network = _split(state_totals, concentration.state)
    return torch.stack([own, prior * state, prior * network])


def _split(totals: Tensor, concentration: float) -> tuple[Tensor, Tensor]:
    """The weights of the counts and of their prior. Without counts, the prior is all."""
    whole = totals + concentration
    return torch.where(totals > 0, totals / whole, 0), torch.where(
        totals > 0, concentration / whole, 1
    )


def _sample(data: Transitions, size: int) -> Transitions:
    if len(data.times) <= size:
        return data
    order = torch.randperm(len(data.times), generator=torch.Generator().manual_seed(0))
    return data.select(order[:size].to(data.times.device))
