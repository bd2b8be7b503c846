"""The searches of a run as files: each one's candidates, and its winner as a recipe."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass

from raygest import storage
from raygest.config import Recipe, read_toml
from raygest.distributed.search import Candidate
from raygest.runs.folder import RunFolder

FORMAT = 1


@dataclass(frozen=True)
class SearchFiles:
    """The files of the search that has a name, in a run folder."""

    run: RunFolder
    name: str

    def read_candidates(self) -> list[Candidate]:
        """The candidates that have been started."""
        if not storage.is_file(self._candidates):
            return []
        record = storage.read_json(self._candidates, FORMAT)
        return [Candidate(**candidate) for candidate in record["candidates"]]

    def write_candidates(self, candidates: Iterable[Candidate]) -> None:
        """Replaces the list of candidates."""
        listed = [asdict(candidate) for candidate in candidates]
        storage.write_json(self._candidates, {"format": FORMAT, "candidates": listed})

    def has_winner(self) -> bool:
        """Whether the search is finished."""
        return storage.is_file(self._winner)

    def read_winner(self) -> Recipe:
        """The recipe that the search chose."""
        return Recipe.from_stored(read_toml(self._winner), self._winner)

    def write_winner(self, recipe: Recipe) -> None:
        """Finishes the search."""
        storage.write_bytes(self._winner, recipe.to_toml().encode())

    @property
    def _candidates(self) -> str:
        return self.run.path("search", f"{storage.safe_name(self.name)}.json")

    @property
    def _winner(self) -> str:
        return self.run.path("winners", f"{storage.safe_name(self.name)}.toml")
