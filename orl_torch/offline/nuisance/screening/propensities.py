"""Telling logged propensities that cannot be the probabilities of the actions taken."""

from torch import Tensor

from orl_torch.data import Log

PROPENSITY_ERRORS, PROPENSITY_ROUNDING = 6.0, 1.1


def has_wrong_propensities(log: Log) -> bool:
    """Whether the actions' frequencies belie them, as with a score for one fixed action.

    Weighted by 1 / p, no action can stand for more than all the rows. And each row with p above a
    half leaves (1 - p) / p rows to be expected with p below it.
    """
    if (propensity := log.propensity) is None:
        return False

    def exceeds(terms: Tensor, cell: Tensor, most: float) -> bool:
        noise = PROPENSITY_ERRORS * cell.bincount(terms.square().maximum(terms)).sqrt()
        return bool((cell.bincount(terms) - noise > PROPENSITY_ROUNDING * most).any())

    others = (1 / propensity - 1) * (propensity > 0.5)
    rare = float((propensity <= 0.5).sum())
    return exceeds(1 / propensity, log.action, len(log)) or exceeds(
        others, 0 * log.action, rare + 1
    )
