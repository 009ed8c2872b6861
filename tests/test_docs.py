"""The examples, and the code in the manual, run as they stand."""

import re
import runpy
from pathlib import Path

import pyro
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_each_page_runs_and_prints_what_the_page_shows(page, capsys):
    namespace = {}
    with pyro.get_param_store().scope():
        for language, block in re.findall(r"```(python|text)\n(.*?)```", page.read_text(), re.S):
            if language == "python":
                exec(block, namespace)
                printed = capsys.readouterr().out
                assert printed or "print(" not in block
            else:
                assert printed == block


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_each_example_runs(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out
