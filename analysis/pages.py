"""What all HTML pages share: templates that escape by default, inline figures, and versions."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from typing import Any

import jinja2

VERSIONED = ("conjugauge", "pymc", "nutpie", "arviz", "numpy", "scipy")


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in VERSIONED}


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("conjugauge.analysis")
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)


def render(template: str, **context: Any) -> str:
    """A template that extends page.html needs a `title`, and may have a `seed`."""
    shown = ", ".join(f"{name} {number}" for name, number in versions().items())
    return _environment().get_template(template).render(versions=shown, **context)


@contextmanager
def plain_text_figures() -> Iterator[None]:
    """Draw and save inside this, so that dollar signs in labels stay dollar signs."""
    import matplotlib

    with matplotlib.rc_context({"text.parse_math": False}):
        yield


def image_uri(figure: Any) -> str:
    """A matplotlib figure as the source of an img element."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
