"""The Review widget: a study's photographs, worst first, to accept, exclude or correct."""

from napari_retseg.widgets.panels.review.widget import ReviewWidget, open_review

__all__ = ["ReviewWidget", "open_review"]
