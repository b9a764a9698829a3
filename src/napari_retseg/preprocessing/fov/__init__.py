"""Field-of-view detection."""
