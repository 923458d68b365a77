"""The code in the docs runs, in order, in a folder that has the project's data."""

import doctest
import importlib
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import conjugauge

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def runnable(page):
    """Shell blocks on other pages install things, run long studies or name the reader's files."""
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [block for block in blocks if block[0] == "python" or page.name == "tutorial.md"]


@pytest.mark.parametrize("page", [*filter(runnable, PAGES)], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    for folder in ("data", "tests/fixtures"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {"__name__": "docs"}
    for language, code in runnable(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            subprocess.run(["sh", "-ec", code], check=True)
    for name, example in list(names.items()):
        if name.startswith("test_"):
            example()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_examples_in_docstrings():
    modules = pkgutil.walk_packages(conjugauge.__path__, "conjugauge.")
    outcomes = [doctest.testmod(importlib.import_module(module.name)) for module in modules]
    assert sum(outcome.failed for outcome in outcomes) == 0
    assert sum(outcome.attempted for outcome in outcomes) > 10
