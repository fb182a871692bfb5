"""The representation of a log of measurements."""
