"""The one place that asks which kind of log it has."""

from collections.abc import Iterator
from contextlib import AbstractContextManager

from orl_torch.data import Log
from orl_torch.offline.nuisance.features.representation import Features
from orl_torch.offline.nuisance.representation import Representation, Request
from orl_torch.offline.nuisance.tabular.representation import Tabular


def representation_of(log: Log) -> type[Tabular] | type[Features]:
    """A table if the states are labels, and features if they are measurements."""
    return Tabular if log.observations is None else Features


def represented(log: Log, request: Request) -> AbstractContextManager[Iterator[Representation]]:
    """A context that gives the log's representation for each task of the `request`."""
    return representation_of(log).of_tasks(log, request)
