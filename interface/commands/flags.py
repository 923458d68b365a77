"""The library's messages name Python's parameters. The command line has flags for those."""

import re

FLAGS = {
    r"kinds=\{['\"](.*?)['\"]: ['\"](\w+)['\"]\}": r"--kind \1=\2",
    r"kinds=": "--kind",
    r"names=\{['\"](.*?)['\"]: \.\.\.\}": r"--name \1=...",
    r"names=": "--name",
    r'covariance="(\w+)"': r"--model gaussian-\1",
    r"LinearRegression\b(?!\()": "--model regression",
    r"the closed form alone": "--exact-only",
    r"var_names=": "--variables",
    r'prediction="(\w+)"': r"--prediction \1",
    r"budget=": "--budget",
    r"target_accept\b": "--target-accept",
    r"max_draws\b": "--max-draws",
    r"reject_cost\b": "--reject-cost",
}
# Names and values from the user's files stand in quotes, and stay as they are.
PIECE = re.compile("|".join([r"(?<!\w)'[^']*'", *(rf"(?<![\w/]){own}" for own in FLAGS)]))


def with_flags(message: object) -> str:
    """
    >>> with_flags("'kinds=' is text; name its kind in kinds=")
    "'kinds=' is text; name its kind in --kind"
    """

    def translated(piece: re.Match[str]) -> str:
        matches = ((re.fullmatch(own, piece[0]), flag) for own, flag in FLAGS.items())
        return next((match.expand(flag) for match, flag in matches if match), piece[0])

    return PIECE.sub(translated, str(message))
