"""Base classes of vessel methods: immutable objects that map a prepared image to a score."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field
from os import PathLike
from typing import Any, ClassVar

from napari_retseg.core.array_types import Floats
from napari_retseg.core.settings import Thresholds
from napari_retseg.preprocessing.prepared_image import Fundus
from napari_retseg.preprocessing.settings import Preparation


@dataclass(frozen=True, eq=False, kw_only=True)
class Method(ABC):
    name: ClassVar[str]
    preparation: Preparation = field(default_factory=Preparation)
    thresholds: Thresholds = field(default_factory=Thresholds)

    @abstractmethod
    def score(self, fundus: Fundus) -> Floats:
        """Return the score on the working grid, (h, w): above 0 means vessel."""

    def describe(self) -> dict[str, Any]:
        """Return every setting that determines the result, as JSON-serialisable values."""
        return {
            "method": self.name,
            "preparation": asdict(self.preparation),
            "thresholds": asdict(self.thresholds),
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(Method):
    """A method with trained weights, which can be saved."""

    @abstractmethod
    def check(self) -> None:
        """Raise if the weights do not fit the settings, as in a damaged file."""

    @abstractmethod
    def get_file_members(self) -> dict[str, bytes]:
        """Return the members of the model's file other than its header, by name."""

    def save(self, path: str | PathLike[str]) -> None:
        """Write one self-contained file, for ``load_model``.

        Parameters
        ----------
        path : path
            By convention it ends in ``.retseg``. An existing file is replaced atomically.

        Raises
        ------
        OSError
            If ``path`` cannot be written.
        """
        from napari_retseg.segmentation.model_loader import save_model  # imports every subclass

        save_model(self, path)
