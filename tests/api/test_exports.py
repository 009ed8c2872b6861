"""The manual names all that the package exports."""

import re
from pathlib import Path

import ppshap


def test_the_api_page_names_every_export():
    page = (Path(__file__).parents[2] / "docs/api.md").read_text("utf-8")
    assert {*ppshap.__all__, "__version__"} <= set(re.findall(r"`(\w+)[`(]", page))
