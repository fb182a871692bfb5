"""Logs of decisions: drawing them, reading them and counting them."""

from orl_torch.data.count_sampling import sample_counts
from orl_torch.data.counts import Counts, Transitions, count, tally
from orl_torch.data.labels import Labels
from orl_torch.data.log import Log
from orl_torch.data.observations import Column, Observations
from orl_torch.data.reading.features import read_features
from orl_torch.data.reading.logs import read_log
from orl_torch.data.reading.mdps import read_mdp
from orl_torch.data.reading.pairs import (
    PairTable,
    read_allowed,
    read_policy,
    read_rewards,
    write_policy,
)
from orl_torch.data.relabelling import NO_STATE
from orl_torch.data.sampling import sample, sample_pairs

__all__ = [
    "NO_STATE",
    "Column",
    "Counts",
    "Labels",
    "Log",
    "Observations",
    "PairTable",
    "Transitions",
    "count",
    "read_allowed",
    "read_features",
    "read_log",
    "read_mdp",
    "read_policy",
    "read_rewards",
    "sample",
    "sample_counts",
    "sample_pairs",
    "tally",
    "write_policy",
]
