"""Scores of label sequences."""
