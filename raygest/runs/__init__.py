"""What the workflows share: the run folder, opening a study, its inputs and its scores."""
