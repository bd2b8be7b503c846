"""A finished run, as Python programs and notebooks read it."""

import json
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas
import pyarrow as pa
import pyarrow.compute as pc

from raygest import storage
from raygest.config import Recipe
from raygest.errors import InputError
from raygest.metrics.calibration import tempered
from raygest.metrics.scores import headline_mode
from raygest.metrics.tables import probabilities_in
from raygest.report.notes import notes_on
from raygest.runs.folder import PREDICTIONS, read_results
from raygest.text import examples

if TYPE_CHECKING:
    from raygest.inference.model import Model


@dataclass(eq=False)
class FinishedRun:
    """The results of `louo`, `train`, `tune` or `evaluate`."""

    folder: str
    results: dict[str, Any] = field(repr=False)
    """The content of `results.json`."""

    @property
    def summary(self) -> dict[str, dict[str, Any]]:
        """Each mode's mean scores, by metric."""
        summary: dict[str, dict[str, Any]] = self.results["summary"]
        return summary

    @property
    def notes(self) -> list[str]:
        """The caveats of its scores, and what was left out of its data or tolerated in it."""
        return notes_on(self.results) + self.results.get("data_notes", [])

    @cached_property
    def predictions(self) -> pandas.DataFrame:
        """A row for each scored frame and mode, with its `truth` and what was `predicted`."""
        return storage.read_table(storage.join(self.folder, PREDICTIONS)).to_pandas()

    def probabilities(
        self, video: str, mode: str | None = None, repeat: int = 0
    ) -> pandas.DataFrame:
        """A held-out video's probabilities, with a row for each time and a column for each gesture.

        They are those of the model that predicted it.
        """
        table, model = self._files_of(video, repeat)
        mode = mode or self._default_mode()
        is_wanted = (pc.field("video") == video) & (pc.field("mode") == mode)
        rows = pa.concat_tables(part.filter(is_wanted) for part in storage.read_tables(table))
        if "probabilities" not in rows.column_names:
            raise InputError(f"{table}: release 0.1.0 kept no probabilities; use model.outputs")
        if len(rows) == 0:
            raise InputError(f"{self.folder}: has no mode {mode!r}")
        card = json.loads(storage.read_text(storage.join(model, "model.json")))
        probabilities = probabilities_in(rows)
        # A model is calibrated after its fold has predicted, but before it is evaluated.
        if mode in card.get("temperatures", {}) and self.results["settings"]["job"] != "evaluate":
            probabilities = tempered(probabilities, card["temperatures"][mode])
        seconds = pandas.Index(rows["seconds"].to_numpy(), name="seconds")
        return pandas.DataFrame(probabilities, seconds, card["gestures"])

    def model(
        self, fold: str | None = None, repeat: int = 0, *, allow_code: Collection[str] = ()
    ) -> "Model":
        """The final model, or that of a fold."""
        from raygest.runs.models import load  # It takes torch.

        if fold is not None:
            return load(self._model_of(fold, repeat), allow_code=allow_code)
        job = self.results["settings"]["job"]
        folder = storage.join(self.folder, "model" if job == "evaluate" else "final/model")
        if not storage.list_files(folder):
            raise InputError(f"{self.folder}: has no final model; name a fold, or use `register`")
        return load(folder, allow_code=allow_code)

    def _default_mode(self) -> str:
        """That of `model.outputs`, so that the two agree, if the run has scored it."""
        recipe = Recipe.from_stored(self.results["settings"]["recipe"], self.folder)
        if recipe.default_mode in recipe.modes:
            return recipe.default_mode
        return headline_mode(recipe.modes)

    def _model_of(self, fold: str, repeat: int) -> str:
        for entry in self.results["folds"]:
            if (entry["user"], entry["repeat"]) == (fold, repeat):
                return storage.join(self.folder, entry["model"])
        raise InputError(f"{self.folder}: has no fold {fold!r} with the repeat {repeat}")

    def _files_of(self, video: str, repeat: int) -> tuple[str, str]:
        """The table of predictions that holds a video, and the folder of the model that made it."""
        files = self.results.get("files", {})
        if video in files:
            table = storage.join(self.folder, "videos", files[video])
            return table, storage.join(self.folder, "model")
        fold_of = {
            name: fold
            for fold, sides in self.results["settings"].get("folds", {}).items()
            for name in sides["test"] + sides.get("val", [])
        }
        if video not in fold_of:
            raise InputError(
                f"{self.folder}: has no probabilities of {video!r}, "
                f"but of {examples(fold_of or files) or 'no video'}"
            )
        model = self._model_of(fold_of[video], repeat)
        return storage.join(model, "..", PREDICTIONS), model


def open_run(folder: str | os.PathLike[str]) -> FinishedRun:
    """The finished run in a folder, on disk or at s3://."""
    location = storage.absolute(folder)
    return FinishedRun(location, read_results(location))
