"""`lowerdeck-opt`, which runs passes and prints IR."""

from .parser import main, make_parser
