import pytest

from raygest.config import Recipe
from raygest.errors import InputError
from raygest.runs.folder import claim


def claimed(out, **settings):
    with claim(out and str(out), "fast", settings) as run:
        return run


def test_the_same_settings_find_the_same_folder(home):
    assert claimed(None, epochs=3, modes=("a",)) == claimed(None, epochs=3, modes=("a",))
    assert claimed(None, epochs=3).location != claimed(None, epochs=4).location
    assert claimed(None, epochs=3).location.startswith(str(home / "runs"))


def test_other_settings_are_refused(tmp_path):
    claimed(tmp_path / "run", recipe=Recipe(epochs=3).model_dump())
    with pytest.raises(InputError, match=r"other settings \(recipe.epochs was 3, not 4\)"):
        claimed(tmp_path / "run", recipe=Recipe(epochs=4).model_dump())


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "results.json").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        claimed(tmp_path, epochs=3)
    assert (tmp_path / "results.json").read_text() == "mine"
