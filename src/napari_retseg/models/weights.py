"""The arrays of a model file."""

import hashlib
from collections.abc import Iterator, Mapping
from io import BytesIO

import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.core.array_types import Floats


class Weights(Mapping[str, Floats]):
    """Named float32 arrays that cannot be changed, with a digest that identifies them."""

    def __init__(self, arrays: Mapping[str, ArrayLike]) -> None:
        self._arrays = {key: np.array(arrays[key], np.float32, order="C") for key in sorted(arrays)}
        digest = hashlib.sha256()
        for key, array in self._arrays.items():
            array.flags.writeable = False
            digest.update(f"{key}{array.shape}".encode() + array.tobytes())
        self.digest = digest.hexdigest()

    def encode_members(self) -> dict[str, bytes]:
        """Each array as the content of a .npy file, by that file's name."""
        members = {}
        for key, array in self._arrays.items():
            np.save(file := BytesIO(), array, allow_pickle=False)
            members[f"{key}.npy"] = file.getvalue()
        return members

    def __getitem__(self, key: str) -> Floats:
        return self._arrays[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        return f"Weights({self.digest[:12]})"
