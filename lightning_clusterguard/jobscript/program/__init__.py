"""Finds the arguments of the `Trainer` or `Fabric` that a command builds. `reader.read_program` is the way in."""
