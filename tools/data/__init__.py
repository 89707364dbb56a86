"""Inputs from files, pictures and random numbers, and outputs for people to read."""
