"""Hypothesis strategies and checks for rewrites and lowerings."""
