"""Qt building blocks that the panels share."""
