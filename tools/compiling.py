"""From a command's flags to a compilation."""

from argparse import Namespace

from ..frontends.importing import checked_options
from ..frontends.options import ImportOptions
from ..frontends.sources import Source


def import_options(flags: Namespace, source: Source) -> ImportOptions:
    return checked_options(source.label, dict(flags.shape), None, flags.expose or None)
