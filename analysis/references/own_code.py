"""Find a user's own sampler or model from a text such as "module:name" or "file.py:name"."""

import importlib
import os
import re
import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from operator import attrgetter
from pathlib import Path
from typing import Any

from conjugauge.analysis.references.find import is_model
from conjugauge.models.core.errors import InputError, listed
from conjugauge.models.core.prior import Prior

LONGEST_MESSAGE = 400


@contextmanager
def on_path(folder: str) -> Iterator[None]:
    """A console script lacks it. A sampler may import its neighbours only when it is called."""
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


def names_a_model(text: str) -> bool:
    return re.search(r"\.py(:[^/\\]*)?$", text) is not None


def family_in_file(text: str) -> type[Prior]:
    """Run FILE.py, and take its NAME: the class of a family."""
    file, _, name = text.rpartition(".py:")
    path = Path(file + ".py")
    if not (file and name and path.is_file()):
        raise InputError(f"a family is written FILE.py:NAME, of a file that exists; got {text!r}")
    with on_path(str(path.resolve().parent)), redirect_stdout(sys.stderr), _at_the_users_line(path):
        found = runpy.run_path(str(path), run_name=path.stem).get(name)
    if not (isinstance(found, type) and issubclass(found, Prior)):
        raise InputError(f"{text} must be a subclass of conjugauge.Prior")
    if found.__abstractmethods__:
        raise InputError(
            f"{text} lacks the methods {listed(sorted(found.__abstractmethods__), 20)}"
        )
    return found


def model_in_file(text: str) -> Any:
    """Run FILE.py, and take its NAME: a PyMC or Bambi model, or a function that returns one."""
    file, _, name = text.rpartition(".py:")
    path = Path(file + ".py")
    if not file or not name:
        raise InputError(f"a model is written FILE.py:NAME, such as models.py:radon; got {text!r}")
    if not path.is_file():
        raise InputError(f"cannot run {path}: there is no such file")
    # What the file prints must stay out of a result on standard output.
    with on_path(str(path.resolve().parent)), redirect_stdout(sys.stderr), _at_the_users_line(path):
        names = runpy.run_path(str(path), run_name=path.stem)
        found = names.get(name)
        if callable(found) and not is_model(found):
            found = found()
    if name not in names:
        own = [
            key
            for key, value in names.items()
            if is_model(value) or getattr(value, "__module__", None) == path.stem
        ]
        raise InputError(f"{path} has no {name!r}; it has {listed(own) or 'no model or function'}")
    if not is_model(found):
        raise InputError(
            f"{text} must be a PyMC or Bambi model, or a function of no arguments that returns "
            f"one; got {type(found).__name__}"
        )
    return found


@contextmanager
def _at_the_users_line(path: Path) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, MemoryError):
            raise
        frames = [
            own for own in traceback.extract_tb(error.__traceback__) if own.filename == str(path)
        ]
        place, cause = str(path), f"{type(error).__name__}: {brief(error)}"
        if frames:
            place += f", line {frames[-1].lineno} ({frames[-1].line})"
        elif isinstance(error, SyntaxError):
            place, cause = (
                f"{place}, line {error.lineno} ({(error.text or '').strip()})",
                f"SyntaxError: {error.msg}",
            )
        raise InputError(f"{place}: {cause}") from error


def brief(error: BaseException) -> str:
    message = " ".join(str(error).split()) or "no message"
    return message if len(message) <= LONGEST_MESSAGE else message[:LONGEST_MESSAGE] + "..."
