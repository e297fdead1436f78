"""The manual's examples. A page's blocks run in order in one folder, and a block that is named
after its language is a file, or else a program that needs what it names."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, mpiexec

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```", re.M | re.S)
PROGRAM = f'#!/bin/sh\nexec "{sys.executable}" -m riskengine "$@"\n'


def has_mpi():
    try:
        return bool(mpiexec(1))
    except pytest.skip.Exception:
        return False


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run(page, tmp_path):
    for name in ("jobs", "cluster"):
        shutil.copytree(ROOT / name, tmp_path / name)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/riskengine").write_text(PROGRAM)
    (tmp_path / "bin/riskengine").chmod(0o755)
    paths = {"PATH": tmp_path / "bin", "PYTHONPATH": ROOT}
    environment = os.environ | {
        name: os.pathsep.join(filter(None, [str(path), os.environ.get(name)]))
        for name, path in paths.items()
    }
    for language, name, text in BLOCK.findall(page.read_text()):
        runner = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}.get(language)
        if runner and (not name or (name == "mpi" and has_mpi())):
            done = subprocess.run(
                [*runner, text], cwd=tmp_path, env=environment, capture_output=True, text=True
            )
            assert done.returncode == 0 and "warning" not in done.stderr, text + done.stderr
        elif name and not runner:
            (tmp_path / name).write_text(text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
