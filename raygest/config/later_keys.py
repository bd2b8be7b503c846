"""What recipes meant in release 0.1.0: the keys that it lacked, and the values since changed."""

from collections.abc import Mapping
from typing import Any

LATER_KEYS: dict[str, Any] = {
    "region": "centre",
    "crop_beyond_centre": True,
    "scale_with_data": False,
    "temporal": "none",
    "hmm_balance": 0,
    "causal_evidence": 1,
    "causal_hmm_weight": 1,
    "causal_caution": 0,
    "offline_evidence": 1,
    "offline_ending": False,
    "frozen": False,
    "features": "none",
    "features_fps": 0,
    "lag_seconds": 3,
    "keep": "last",
    "calibrate": True,
    "ensemble": "",
}

SHIPPED_IN_0_1: dict[str, dict[str, Any]] = {
    "best": {
        "epochs": 45,
        "balance": 0.5,
        "crop": "anywhere",
        "modes": [
            "snippet", "window", "causal", "lag", "offline",
            "lstm", "lstm_lag", "ms_tcn", "ms_tcn_offline",
        ],
        "temporal_effort": 0.5,
    },
}  # fmt: skip


def with_later_keys(keys: Mapping[str, Any]) -> dict[str, Any]:
    """A stored recipe's keys, and those that its release did not have yet."""
    lacking = {key: value for key, value in LATER_KEYS.items() if key not in keys}
    return {**keys, **lacking}


def without_later_keys(keys: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `with_later_keys`, so that folders named by a hash keep their names."""
    return {
        key: value
        for key, value in keys.items()
        if key not in LATER_KEYS or value != LATER_KEYS[key]
    }
