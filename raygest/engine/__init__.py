"""Training and prediction in one process, or one of several. Nothing here needs Ray."""
