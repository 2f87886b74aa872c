"""Follows a bash script as far as its text decides, and reports each command that it would run."""
