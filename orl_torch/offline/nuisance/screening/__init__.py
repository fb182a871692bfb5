"""Faults of a log that are looked for before anything is fitted."""
