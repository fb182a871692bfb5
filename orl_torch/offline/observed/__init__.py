"""Learning and valuing where the states are raw measurements."""
