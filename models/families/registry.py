"""Every family that has been defined, in this package or anywhere else."""

import inspect
import pkgutil
from functools import cache
from importlib import import_module

from conjugauge.models.core.prior import DEFINED, Prior


@cache
def _load_own() -> None:
    package = import_module(__package__)
    for module in pkgutil.iter_modules(package.__path__):
        import_module(f"{__package__}.{module.name}")


def families() -> dict[str, type[Prior]]:
    """By class name, as a model file gives it."""
    _load_own()
    return {name: own for name, own in sorted(DEFINED.items()) if not inspect.isabstract(own)}


def families_of_one_column() -> dict[str, type[Prior]]:
    """By model name, those that can be fitted to a table's target."""
    return {own.model_name(): own for own in families().values() if not own.many_columns}
