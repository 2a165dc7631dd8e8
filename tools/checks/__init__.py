"""Checks that use Spanlease from outside, as its users and operators do."""
