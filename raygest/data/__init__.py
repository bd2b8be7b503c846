"""Annotations, video, the frame store, folds and the training plan. Nothing here needs torch."""
