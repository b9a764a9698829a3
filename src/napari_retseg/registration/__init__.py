"""Aligning two images of one eye, and measuring the change between them."""
