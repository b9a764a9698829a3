"""The sample photograph: scikit-image's normal left eye, by Mikael Häggström (CC0)."""

from typing import Any

from skimage.data import retina


def load_sample() -> list[tuple[Any, dict[str, Any], str]]:
    return [(retina(), {"name": "retina", "rgb": True}, "image")]
