"""What a reader must know before trusting a run's scores.

The terminal and the report both show it.
"""

from collections.abc import Mapping
from typing import Any

from raygest.data.recording import SUTURING
from raygest.text import examples

CALIBRATION_TITLES = {"error": "Calibration error", "uncalibrated_error": "Uncalibrated"}


def is_selection(results: Mapping[str, Any]) -> bool:
    """Whether the recipe was chosen on the scored videos, as all that ship were on Suturing."""
    is_suturing = any(SUTURING.match(entry["video"]) for entry in results["videos"])
    return bool(results["selection_score"] or is_suturing)


def notes_on(results: Mapping[str, Any]) -> list[str]:
    """The caveats that apply to a run's results, as sentences."""
    notes = []
    if results["synthetic"]:
        notes.append("These scores are of synthetic videos. They say nothing about surgery.")
    if is_selection(results):
        notes.append(
            "This is a selection score: the recipe was chosen on these same videos, "
            "so it is optimistic."
        )
    if results["settings"].get("users_on_both_sides"):
        notes.append(
            "A user's other trials are trained on, so these scores do not hold for new users."
        )
    if results.get("shared_users"):
        notes.append(
            f"On more than one side of the split: {examples(results['shared_users'], 20)}."
        )
    if results.get("users_unknown") and results["videos"]:
        notes.append(
            "The data names no users, so each video stands for one, "
            "and a surgeon may be on both sides."
        )
    if results.get("model_labelled"):
        notes.append(
            f"Videos with a model's labels, never scored: {len(results['model_labelled'])}."
        )
    if results.get("unfamiliar"):
        notes.append(
            f"Mostly unlike anything that the model trained on: {examples(results['unfamiliar'])}."
        )
    trained_on = results.get("trained_on", {})
    seen_videos = {entry["video"] for entry in trained_on.get("videos", ())}
    if seen_videos:
        notes.append(
            f"The model trained on {len(seen_videos)} of the videos. "
            "They are scored apart, outside the headline."
        )
    known = {entry["video"] for entry in results.get("known_users", {}).get("videos", ())}
    if known:
        notes.append(
            f"{len(known)} of the videos are by users whom the model trained on. They are scored "
            "apart, outside the headline. If these are other people, give them other names."
        )
    if results.get("users_unchecked"):
        notes.append(
            "A model or the data does not say who its users are, "
            "so the headline may include people whom the model trained on."
        )
    if len(results.get("trained_by", ())) > 1:
        notes.append(f"The folds were trained by {' and '.join(results['trained_by'])}.")
    unannotated = results.get("unannotated")
    if unannotated:
        notes.append(
            f"Videos without an annotation: {len(unannotated)}. Their predictions are in segments/."
        )
    problems = results.get("problems")
    if problems:
        notes.append(f"The result is incomplete. Problems in the data: {len(problems)}.")
    return notes
