"""The `lowerdeck` command line."""

from .parser import COMMANDS, main, make_parser
