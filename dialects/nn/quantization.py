"""Quantisation as explicit ops."""
