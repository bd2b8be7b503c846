"""Annotation files of any supported tool, behind one function."""

from raygest.data.annotations.formats import SUFFIXES, open_annotations, read_annotation
from raygest.data.annotations.segments import UNLABELLED, Annotation

__all__ = ["SUFFIXES", "UNLABELLED", "Annotation", "open_annotations", "read_annotation"]
