"""Rebuild the retina detector: ``python -m training.retina``."""
