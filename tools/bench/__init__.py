"""Spanlease and its peers over the same emulated links. Run it with `make bench`."""
