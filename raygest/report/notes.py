"""What a reader must know before trusting a run's scores.

The terminal and the report both show it.
"""

from collections.abc import Mapping
from typing import Any


def notes_on(results: Mapping[str, Any]) -> list[str]:
    """The caveats that apply to a run's results, as sentences."""
    notes = []
    if results["synthetic"]:
        notes.append("These scores are of synthetic videos. They say nothing about surgery.")
    if results["selection_score"]:
        notes.append(
            "This is a selection score: the recipe was chosen on these same videos, "
            "so it is optimistic."
        )
    if results["settings"].get("users_on_both_sides"):
        notes.append(
            "A user's other trials are trained on, so these scores do not hold for new users."
        )
    trained_on = results.get("trained_on", {})
    seen_videos = {entry["video"] for entry in trained_on.get("videos", ())}
    if seen_videos:
        notes.append(
            f"The model trained on {len(seen_videos)} of the videos. "
            "They are scored apart, outside the headline."
        )
    unannotated = results.get("unannotated")
    if unannotated:
        notes.append(
            f"Videos without an annotation: {len(unannotated)}. Their predictions are in segments/."
        )
    problems = results.get("problems")
    if problems:
        notes.append(f"The result is incomplete. Problems in the data: {len(problems)}.")
    return notes
