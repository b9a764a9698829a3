"""Settings that describe themselves.

Each stage has one frozen dataclass. Widgets and the command line take their defaults, ranges and
help from its fields. Modules named ``settings`` import nothing heavy, so ``--help`` is quick.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields

from napari_retseg.core.errors import RetsegError

METHOD_NAMES = ("network", "svm", "level-set")
DEFAULT_METHOD = METHOD_NAMES[0]
SCORE_LIMIT = 10.0


def declare_setting[T](
    default: T,
    help: str,
    *,
    range: tuple[float, float] | None = None,
    choices: Sequence[str] | None = None,
) -> T:
    """Declare a field. A tuple-valued field has each item checked; ``None`` always passes."""
    return field(default=default, metadata={"help": help, "range": range, "choices": choices})


@dataclass(frozen=True)
class Settings:
    """Base of all settings: refuses values outside a field's range or choices."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            if isinstance(value, list):  # as JSON and widgets give it
                value = tuple(value)
                object.__setattr__(self, spec.name, value)
            if value is None:
                continue
            bounds, choices = spec.metadata.get("range"), spec.metadata.get("choices")
            for item in value if isinstance(value, tuple) else (value,):
                if bounds and not bounds[0] <= item <= bounds[1]:
                    raise RetsegError(
                        f"{spec.name} must be from {bounds[0]:g} to {bounds[1]:g}, not {item}."
                    )
                if choices and item not in choices:
                    raise RetsegError(
                        f"{spec.name} must be one of {', '.join(choices)}, not {item!r}."
                    )


@dataclass(frozen=True)
class Thresholds(Settings):
    """How a score becomes a mask. Each method carries its own, since scores differ in scale."""

    low: float = declare_setting(0.0, "A vessel extends wherever the score is above this.")
    high: float = declare_setting(
        0.35, "A vessel is kept only if its score is above this somewhere."
    )
    min_size: int = declare_setting(
        0, "Drop objects of fewer pixels than this.", range=(0, 1_000_000)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.low <= self.high:
            raise RetsegError(f"The low threshold ({self.low}) is above the high ({self.high}).")
