"""What all HTML pages share: templates that escape by default, inline figures, and versions."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from typing import Any

import jinja2

VERSIONED = ("conjugauge", "pymc", "nutpie", "arviz", "numpy", "scipy")
# The first six are Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#6b3fa0", "#8c564b", "#9a9a00", "#222222"),
)


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in VERSIONED}


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("conjugauge.analysis.report")
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)


def render(template: str, **context: Any) -> str:
    """A template that extends page.html needs a `title`, and may have a `seed`."""
    shown = ", ".join(f"{name} {number}" for name, number in versions().items())
    return _environment().get_template(template).render(versions=shown, **context)


@contextmanager
def plain_text_figures() -> Iterator[None]:
    """Draw and save inside this, so that dollar signs in labels stay dollar signs."""
    import matplotlib

    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}):
        yield


def plot_label(label: Any, most: int) -> str:
    r"""A user's label on one line of at most `most` printable characters.

    >>> plot_label("two\nlines of text", 10)
    'two lines…'
    """
    text = "".join(letter if letter.isprintable() else " " for letter in str(label)[: most + 1])
    return text if len(text) <= most else text[: most - 1] + "…"


def image_uri(figure: Any) -> str:
    """A matplotlib figure as the source of an img element."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def svg_uri(figure: Any) -> str:
    """As `image_uri`, but sharp at any size, and with text that the browser sets in any script."""
    import matplotlib

    buffer = io.BytesIO()
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "conjugauge"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does")
        figure.savefig(buffer, format="svg", dpi=200, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
