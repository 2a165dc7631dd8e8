"""Checks from outside that are too slow for `make test`; see docs/testing.md."""
