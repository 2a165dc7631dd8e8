"""Programs for developing Spanlease. Run each from the repository's root, as the Makefile does."""
