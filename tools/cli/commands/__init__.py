"""One module for each command of `lowerdeck`. Its `run` takes the parsed flags and returns the exit status."""
