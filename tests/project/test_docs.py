"""The snippets in the README and the manual. Commands get generated scans and a tiny network."""

import glob
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import laspy
import pytest
import scans
from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SCANS = ["train/a.laz", "test/tile_77060_627755.laz", "tiles/a.laz", "scan.laz", "tile_77050.laz"]


def snippets(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def run_commands(script):
    for line in re.findall(r"^tf-sparseconv (.*)", script.replace("\\\n", ""), re.MULTILINE):
        words = [name for word in shlex.split(line, True) for name in glob.glob(word) or [word]]
        assert scans.run(*words, *(["--steps", 3] if words[0] in ("demo", "train") else [])) == 0


def run_c_example(script):
    Path("examples").symlink_to(ROOT / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    printed = subprocess.check_output(["bash", "-ec", script], env={**os.environ, "PATH": path})
    assert int(printed) in (2, 6)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scans.shrink_training(1, monkeypatch.setattr)
    for seed, path in enumerate(map(Path, SCANS)):
        path.parent.mkdir(exist_ok=True)
        las = laspy.read(scans.write_scan(path, seed))
        las.classification[::50] = 1
        las.write(path)
    text, names = page.read_text(), {}
    for script in snippets(text, "sh"):
        run_commands(script)
    for code in snippets(text, "python"):
        exec(code, names)
    for script in snippets(text, "sh"):
        if "classify.c " in script:
            run_c_example(script)
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link


@pytest.mark.parametrize(
    ("contents", "form"), [("zensical.toml", '"{}"'), ("README.md", "docs/{}")]
)
def test_every_page_is_listed(contents, form):
    """Zensical does not report a page that is missing from the navigation."""
    text = (ROOT / contents).read_text()
    assert [page.name for page in PAGES[1:] if form.format(page.name) not in text] == []
