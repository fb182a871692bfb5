"""All the screening tests in turn."""

import copy

from orl_torch.data import Log
from orl_torch.offline.core.diagnosis import Diagnosis
from orl_torch.offline.nuisance.screening.duplicates import repeated_episodes
from orl_torch.offline.nuisance.screening.leakage import leaks
from orl_torch.offline.nuisance.screening.propensities import has_wrong_propensities
from orl_torch.offline.nuisance.screening.states import States
from orl_torch.offline.nuisance.screening.time_limit import without_time_limit


def screened(log: Log, states: States, sceptical: bool) -> tuple[Log, Diagnosis]:
    """The log without endings at a time limit and, if `sceptical`, without wrong propensities."""
    wrong = has_wrong_propensities(log)
    questions, contradicted = leaks(log, states, use_propensities=not wrong)
    if copies := repeated_episodes(log, states):
        questions = (copies,)  # copies would make any column look telling
    log, limit = without_time_limit(log, states.cell)
    if replaced := sceptical and (wrong or contradicted):
        log = copy.copy(log)
        log.propensity = None
    return log, Diagnosis(time_limit=limit, wrong_propensities=replaced, questions=questions)
