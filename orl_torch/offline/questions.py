"""What a log leaves open, so that no gain may be claimed from it until the user settles it."""

from typing import NamedTuple


class Question(NamedTuple):
    """`text` says what was found and how to settle it. Until then, it may `bias_values` too."""

    text: str
    bias_values: bool = True
