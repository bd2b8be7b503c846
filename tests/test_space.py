import pytest

from raygest.errors import InputError
from raygest.space import Range, read_space


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "space.toml").write_text(text)
        return read_space(str(tmp_path / "space.toml"))

    return read


def test_choices_ranges_and_single_values(read):
    assert read("size = [64, 112]\nepochs = 3").grid() == [
        {"size": 64, "epochs": 3},
        {"size": 112, "epochs": 3},
    ]
    assert read("learning_rate = { low = 1e-4, high = 1e-3, log = true }").keys == {
        "learning_rate": Range(low=1e-4, high=1e-3, log=True)
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lerning_rate = [1]", "did you mean 'learning_rate'"),
        ("epochs = [0, 1]", "epochs is 0"),
        ("epochs = []", "no choices"),
        ("mixup = { min = 0, max = 1 }", "not a range"),
        ("mixup = { low = 0, high = 0.5, log = true }", "low > 0"),
        ("modes = ['window']", "cannot be searched"),
        ("", "names no key"),
    ],
)
def test_a_bad_space_is_named(read, text, message):
    with pytest.raises(InputError, match=f"space.toml: .*{message}"):
        read(text)
