"""One module for each family of image file formats."""
