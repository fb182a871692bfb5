"""What a run measures, and the run itself."""
