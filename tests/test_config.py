import pytest

from raygest.config import SHIPPED, Recipe, load_recipe, read_toml, recipe_names
from raygest.decoding.modes import require_known
from raygest.errors import InputError
from tests.support.commands import raygest


@pytest.mark.parametrize("name", recipe_names())
def test_shipped_recipes_are_shown_whole(name, tmp_path):
    assert set(read_toml(str(SHIPPED / f"{name}.toml"))) == set(Recipe.model_fields)
    (tmp_path / "copy.toml").write_text(load_recipe(name).to_toml())
    assert load_recipe(str(tmp_path / "copy.toml")) == load_recipe(name)


def test_the_defaults_are_those_of_fast():
    assert Recipe() == load_recipe("fast")


def test_settings_are_read_as_typed():
    recipe = load_recipe(
        "fast", ["size = 64", "learning_rate=1e-3", "init='a b=c.pth'", 'modes=["window"]']
    )
    assert (recipe.size, recipe.learning_rate, recipe.init, recipe.modes) == (
        64,
        1e-3,
        "a b=c.pth",
        ("window",),
    )


def test_a_recipe_from_a_windows_editor_is_read(tmp_path):
    (tmp_path / "r.toml").write_bytes(b"\xef\xbb\xbfsize = 64\r\nepochs = 2\r\n")
    assert load_recipe(str(tmp_path / "r.toml")) == Recipe(size=64, epochs=2)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("epoch=3", "did you mean 'epochs'"),
        ("epochs=0", "epochs is '0', but should be greater than or equal to 1"),
        ("learning_rate=nan", "learning_rate"),
        ("fps=4", r"store_fps \(10\) must be a multiple of fps \(4\)"),
        ("decoder=opencv", "'pyav' or 'decord'"),
        ("epochs", "expected KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_named(setting, message):
    with pytest.raises(InputError, match=message):
        load_recipe("fast", [setting])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["network=4d"], "network is '4d', but should be one of light, motion, 3d"),
        (["modes=window,windo"], "modes has 'windo', but the modes are snippet, window"),
        (["modes=window_5fps", "fps=2", "snippet_fps=2"], "fps to be a multiple of 5"),
        (["modes=window_5fps", "fps=10", "temporal=dilated"], "needs fps=5 or temporal=none"),
    ],
)
def test_a_network_or_mode_that_cannot_run_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        require_known(load_recipe("fast", settings), "fast")


def test_check_looks_up_networks_and_modes(manifest):
    assert "network is '4d'" in raygest("check", manifest, "--set=network=4d", status=2)
    assert "No problems" in raygest("check", manifest, "--set=modes=lstm")


def test_an_unknown_recipe_lists_the_known_ones():
    with pytest.raises(InputError, match=r"fsat: .*demo, .*fast"):
        load_recipe("fsat")
