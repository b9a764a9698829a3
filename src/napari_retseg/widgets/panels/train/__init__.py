"""The Train widget."""

from napari_retseg.widgets.panels.train.widget import TrainWidget

__all__ = ["TrainWidget"]
