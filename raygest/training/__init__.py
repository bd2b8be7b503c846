"""Training in one process, or in one of several. Nothing here needs Ray."""
