"""One page that describes a study: its counts, numbers by group, warnings, images and methods."""
