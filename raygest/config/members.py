"""The spelling of the key `ensemble`: `epochs=48 mixup=0, network=2d` is two members."""

from typing import Any

MOST_MEMBERS = 8
# All members see the same stored pictures, so they cannot differ in the keys that shape those.
MEMBER_KEYS = (
    "network", "width", "init", "epochs", "batch_size", "learning_rate", "weight_decay",
    "label_smoothing", "balance", "jitter", "mixup",
)  # fmt: skip
MEMBER_NETWORKS = ("light", "motion", "2d", "3d")


def read_members(written: Any) -> list[dict[str, str]]:
    """Each member's keys, from one text with commas or from a list with a text for each."""
    if isinstance(written, list | tuple):
        written = ",".join(map(str, written))
    texts = [text for text in str(written).split(",") if text.strip()]
    if len(texts) > MOST_MEMBERS:
        raise ValueError(f"should name at most {MOST_MEMBERS} networks")
    return [dict(map(_key_and_value, text.split())) for text in texts]


def spell_members(members: list[dict[str, Any]]) -> str:
    """The one spelling that equal ensembles have."""
    return ", ".join(
        " ".join(f"{key}={member[key]}" for key in MEMBER_KEYS if key in member)
        for member in members
    )


def _key_and_value(setting: str) -> tuple[str, str]:
    key, _, value = setting.partition("=")
    if not value:
        raise ValueError(f"should have KEY=VALUE, with no space around =, in place of {setting!r}")
    if key not in MEMBER_KEYS:
        raise ValueError(f"its networks can differ only in {', '.join(MEMBER_KEYS)}")
    if key == "init" and value != "random":
        raise ValueError("its networks start from the recipe's init, or have init=random")
    return key, value
