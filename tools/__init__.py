"""The commands `lowerdeck` and `lowerdeck-opt`."""
