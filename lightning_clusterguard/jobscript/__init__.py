"""Reads a job script and the program that it starts, without running either. `checker.check` is the way in."""
