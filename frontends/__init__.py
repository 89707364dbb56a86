"""Importers: a model file becomes an `nn` module."""
