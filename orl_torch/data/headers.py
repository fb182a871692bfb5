"""How a log was written, which a policy needs in order to read new rows and to answer alike."""

from collections.abc import Sequence
from typing import NamedTuple


class Headers(NamedTuple):
    """The fields are stored with a policy.

    Attributes:
        state, step, target: what the source called those columns.
        first_step: where the `step` column starts; None if it does not say which decision a row is.
        step_values: its value at each decision, if those do not count in ones.
        decimal: the source's decimal mark, if its numbers depended on it.
        action_type: one of `labels.TYPES`, or "float32".
        percentages: the observation columns that held shares with a percent sign, up to 100%.
    """

    state: tuple[str, ...] = ("state",)
    step: str | None = "step"
    first_step: int | None = 0
    target: str | None = None
    step_values: tuple[int, ...] | None = None
    decimal: str | None = None
    action_type: str = "str"
    percentages: tuple[str, ...] = ()

    def counted_from(self, lowest: int | None) -> "Headers":
        """For a source whose steps are higher by `lowest`; None if they were no numbers."""
        if lowest is None or self.first_step is None:
            return self._replace(first_step=None, step_values=None)
        values = self.step_values and tuple(lowest + x for x in self.step_values)
        return self._replace(first_step=lowest + self.first_step, step_values=values)


def shared_headers(each: Sequence[Headers]) -> Headers:
    """The first log's names, with no more about steps and types than all the logs agree on."""
    headers = each[0]._replace(decimal=next((x.decimal for x in each if x.decimal), None))
    headers = headers._replace(percentages=tuple(sorted({n for x in each for n in x.percentages})))
    if len({(x.first_step, x.step_values) for x in each}) > 1:
        headers = headers.counted_from(None)
    if len({x.action_type for x in each}) > 1:
        headers = headers._replace(action_type="str")
    return headers
