"""A grader's choice of trunks, and a doubt about a calibre. Imports nothing heavy."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal, get_args

from napari_retseg.core.errors import RetsegError

type TrunkAction = Literal["exclude", "include", "move"]


@dataclass(frozen=True)
class TrunkChoice:
    """One decision about the vessels that CRAE and CRVE rest on.

    It is anchored by position, so it still applies after the mask is edited. It has no effect
    while no vessel is near that position. ``dataclasses.asdict`` gives its JSON form.

    Parameters
    ----------
    action : {"exclude", "include", "move"}
        Leave the vessel's trunk out, use it whatever its rank, or centre its measured stretch on
        the position.
    row, column : float
        A point on or near the vessel, in the photograph's pixels.
    kind : {"artery", "vein"}, optional
        Where both classes are near the position, the one that is meant.

    Raises
    ------
    RetsegError
        If ``action`` or ``kind`` is unknown, or the position is not finite.
    """

    action: TrunkAction
    row: float
    column: float
    kind: str | None = None

    def __post_init__(self) -> None:
        actions = get_args(TrunkAction.__value__)
        if self.action not in actions:
            raise RetsegError(f"action must be one of {actions}, got {self.action!r}.")
        if self.kind not in (None, "artery", "vein"):
            raise RetsegError(f'kind must be "artery", "vein" or None, got {self.kind!r}.')
        position = self.row, self.column
        if not all(isinstance(value, Real) and math.isfinite(value) for value in position):
            raise RetsegError(f"row and column must be finite numbers, got {position!r}.")
        vars(self).update(row=float(self.row), column=float(self.column))


@dataclass(frozen=True)
class Doubt:
    """Why some of the summary's numbers may be wrong. ``str`` gives its text.

    Attributes
    ----------
    text : str
        Names the vessel, if the doubt is about one.
    keys : tuple of str
        The summary keys that it concerns.
    row, column : float or None
        The position to mark, in the photograph's pixels.
    """

    text: str
    keys: tuple[str, ...]
    row: float | None = None
    column: float | None = None

    def __str__(self) -> str:
        return self.text
