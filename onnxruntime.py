"""`import lowerdeck.onnxruntime as ort`, for code that is written against ONNX Runtime."""

if __package__:
    from .session.namespace import *  # noqa: F403
    from .session.namespace import __all__ as __all__
else:  # a Python that starts in a checkout finds this file first, and means the real package
    import os
    import sys
    from importlib import machinery, util

    _elsewhere = [path for path in sys.path if os.path.realpath(path) != os.path.dirname(os.path.realpath(__file__))]
    if not (_spec := machinery.PathFinder.find_spec(__name__, _elsewhere)) or not _spec.loader:
        raise ModuleNotFoundError(f"No module named '{__name__}'", name=__name__)
    sys.modules[__name__] = util.module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules[__name__])
