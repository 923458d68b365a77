"""The check as one line of a test suite."""

from typing import Any

from conjugauge.analysis.checking.result import Result

NOMINAL_ALPHA = 1e-4


def assert_agrees(
    subject: Any, exact: Any = None, *, alpha: float = NOMINAL_ALPHA, **options: Any
) -> Result:
    """Fail unless the verdict is `agrees`.

    `assert_agrees(posterior_or_model)` runs `verify`, and `assert_agrees(draws, exact)` runs
    `check`. Other options go to those. The default level is nominal: only 0.01 has been measured.
    """
    __tracebackhide__ = True
    if exact is None:
        from conjugauge.analysis.checking.verify import verify

        result = verify(subject, alpha=alpha, **{"progress": False, **options})
    else:
        from conjugauge.analysis.checking.check import check

        result = check(subject, exact, alpha=alpha, **options)
    if result.verdict != "agrees":
        again = "" if result.seed is None else f"\n\nRepeat this run with seed={result.seed}."
        raise AssertionError(f"{result}{again}")
    return result
