"""Surgical gesture recognition from video, trained on Ray."""

__version__ = "0.1.0"
