"""The meeting of the ranks before the process group starts, and their comparison once it has."""
