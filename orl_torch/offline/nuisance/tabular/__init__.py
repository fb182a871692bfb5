"""The representation of a log whose states are labels."""
