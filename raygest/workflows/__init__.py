"""The jobs that users run, each readable from top to bottom."""
