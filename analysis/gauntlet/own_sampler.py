"""Find a user's own sampler from the text "module:name"."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

from conjugauge.models.core.errors import InputError


@contextmanager
def current_folder_on_path() -> Iterator[None]:
    """A console script lacks it. A sampler may import its neighbours only when it is called."""
    folder = os.getcwd()
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        if folder in sys.path:
            sys.path.remove(folder)


def imported(reference: str) -> Any:
    module_name, _, name = reference.rpartition(":")
    module_name = module_name.removesuffix(".py")
    if not all(part.isidentifier() for part in (*module_name.split("."), *name.split("."))):
        raise InputError(
            f"your own sampler is written module:name, such as my_sampler:sample for the function "
            f"sample in my_sampler.py in the current folder; got {reference!r}"
        )
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"cannot import {module_name!r} from {os.getcwd()}: {type(error).__name__}: {error}"
        ) from error
    try:
        function = attrgetter(name)(module)
    except AttributeError:
        place = getattr(module, "__file__", None) or module_name
        raise InputError(f"{place} has no {name!r}") from None
    if not callable(function):
        raise InputError(
            f"{reference} must be a function of (model, chains, draws, seed); got "
            f"{type(function).__name__}"
        )
    return function
