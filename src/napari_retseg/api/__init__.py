"""The public functions, for one image or lazily for a stack."""
