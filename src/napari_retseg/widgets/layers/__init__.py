"""napari layers as views of Eyes and results."""
