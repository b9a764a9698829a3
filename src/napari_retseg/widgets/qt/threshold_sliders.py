"""The two thresholds of morphological reconstruction, as sliders that stay in order."""

from magicgui import widgets

from napari_retseg.core.settings import Thresholds

_STEP_COUNT = 500


class ThresholdSliders:
    """``noun`` says in the tooltips what is being reconstructed."""

    def __init__(self, noun: str) -> None:
        self.low = widgets.FloatSlider(
            label="Low", tooltip=f"A {noun} extends wherever its score is above this."
        )
        self.high = widgets.FloatSlider(
            label="High", tooltip="An object is kept only if its score is above this somewhere."
        )
        self.low.changed.connect(lambda low: setattr(self.high, "value", max(low, self.high.value)))
        self.high.changed.connect(
            lambda high: setattr(self.low, "value", min(high, self.low.value))
        )

    def show(self, thresholds: Thresholds, minimum: float, maximum: float) -> None:
        """Set the values and the range, which grows to include them, without emitting events."""
        minimum, maximum = min(minimum, thresholds.low), max(maximum, thresholds.high)
        for slider, value in (self.low, thresholds.low), (self.high, thresholds.high):
            with slider.changed.blocked():
                slider.range, slider.step = (minimum, maximum), (maximum - minimum) / _STEP_COUNT
                slider.value = value

    def read(self) -> tuple[float, float]:
        """The low and the high threshold."""
        low, high = sorted([self.low.value, self.high.value])
        return low, high
