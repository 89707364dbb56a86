"""Converters, by family of operators. Every module in this folder is loaded when one is first looked up."""
