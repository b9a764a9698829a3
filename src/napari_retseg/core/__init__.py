"""Types, errors, settings and primitives that every other package may import."""
