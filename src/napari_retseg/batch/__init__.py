"""Running the analysis over many files, into a study."""
