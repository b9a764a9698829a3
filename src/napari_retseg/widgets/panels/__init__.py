"""One module or package for each dock widget."""
