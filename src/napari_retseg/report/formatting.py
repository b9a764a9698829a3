"""Numbers and files as the page embeds them."""

from base64 import b64encode
from dataclasses import dataclass

import numpy as np
import pandas as pd

MISSING = "\N{EN DASH}"


@dataclass(frozen=True)
class NumberFormat:
    """A fixed number of decimals, so that a column lines up. NaN is a dash."""

    decimals: int

    @classmethod
    def fit(cls, values: pd.Series[float], digits: int = 4) -> NumberFormat:
        """The format that shows ``digits`` significant digits of a typical one of ``values``."""
        magnitudes = values.abs()[lambda magnitude: magnitude > 0]
        typical = magnitudes.median() if len(magnitudes) else 1
        return cls(int(np.clip(digits - 1 - np.floor(np.log10(typical)), 0, 6)))

    def __call__(self, value: float) -> str:
        if np.isnan(value):
            return MISSING
        return f"{value:z,.{self.decimals}f}".replace("-", "\N{MINUS SIGN}")

    def format_range(self, low: float, high: float) -> str:
        """``low to high``, or a dash if they are unknown."""
        return MISSING if np.isnan(low) else f"{self(low)} to {self(high)}"

    def format_estimate(self, value: float, low: float, high: float) -> str:
        """``value (low to high)``, without the interval if that is unknown."""
        return self(value) if np.isnan(low) else f"{self(value)} ({self.format_range(low, high)})"

    def format_mean(self, values: pd.Series[float]) -> str:
        """``mean (SD)``, without the SD if there is only one value."""
        mean = self(values.mean())
        return f"{mean} ({self(values.std())})" if values.count() > 1 else mean


def encode_data_url(media_type: str, content: bytes) -> str:
    """A URL that holds ``content``, so that the page needs no other file."""
    return f"data:{media_type};base64,{b64encode(content).decode()}"
