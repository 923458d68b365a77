"""The errors that a user can cause. The command line prints them without a traceback."""

from collections.abc import Iterable


class InputError(ValueError):
    """The data, a prior or an option cannot be used. The message names the cause."""


class UndefinedError(InputError):
    """The estimate that was asked for does not exist, or is not unique."""


class LimitError(InputError):
    """The job is past a stated size limit. The message names a way that works."""


class KindError(InputError):
    """A value does not fit the kind of its column. `kind` is one that it would fit."""

    def __init__(self, message: str, column: object = None, kind: str | None = None) -> None:
        super().__init__(message)
        self.column, self.kind = column, kind


def listed(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names for a message.

    >>> listed("abc", most=2)
    "'a', 'b' and 1 more"
    """
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def require_choice(option: str, value: object, choices: Iterable[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{option} must be one of {listed(choices, most=20)}; got {value!r}")
