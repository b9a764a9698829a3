"""A directory of analysed photographs: its store, the batch that fills it, and its report."""
