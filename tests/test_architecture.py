"""The code is laid out as docs/architecture.md says."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "ppshap"
PAGE = (ROOT / "docs/architecture.md").read_text("utf-8")
MODULES = sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"})


def layers():
    """Return the line of the table that each package stands on."""
    lines = PAGE.partition("| Package |")[2].partition("\n\n")[0].splitlines()[2:]
    cells = [line.split("|")[1] for line in lines]
    return {name: i for i, cell in enumerate(cells) for name in re.findall(r"`(\w+)`", cell)}


def package_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imports(path):
    """Yield the full name of all that a module imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_table_lists_every_package():
    assert set(layers()) == set(map(package_of, MODULES))


def test_each_package_imports_only_from_those_above_it():
    line = layers()
    for path in MODULES:
        own = package_of(path)
        allowed = {own, *(name for name in line if line[name] < line[own])}
        for name in imports(path):
            library, _, rest = name.partition(".")
            assert library != "ppshap" or rest.partition(".")[0] in allowed, f"{path}: {name}"


def test_no_modules_import_each_other_in_a_cycle():
    names = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in MODULES}
    graph = {
        name: {part for full in imports(path) for part in (full, full.rpartition(".")[0])}
        for name, path in names.items()
    }
    assert names.keys() <= set(TopologicalSorter(graph).static_order())


def test_estimators_know_only_games_and_indices_and_payoffs_no_back_end():
    unknown = {"backends", "models", "payoffs", "questions", "tapes", "targets"}
    for path in MODULES:
        used = {name.split(".")[1] for name in imports(path) if name.startswith("ppshap.")}
        assert package_of(path) != "estimators" or not used & unknown, path
        assert package_of(path) != "payoffs" or used <= {"errors", "payoffs"}, path


def test_pyro_stays_where_the_page_says():
    for path in MODULES:
        own, names = package_of(path), list(imports(path))
        if own != "programs":
            assert not any("poutine" in name for name in names), path
        if own in ("tapes", "estimators"):
            assert not any(name.startswith("pyro") for name in names), path


def test_tests_and_benchmarks_do_not_import_each_other():
    for folder in ("tests", "benchmarks", "models", "reference"):
        forbidden = {"tests", "benchmarks"} - {folder}
        for path in (ROOT / folder).rglob("*.py"):
            assert forbidden.isdisjoint(name.partition(".")[0] for name in imports(path)), path


def test_the_files_that_the_page_names_exist():
    for name in re.findall(r"`([\w/]+\.py)`", PAGE):
        assert (ROOT / name).exists() or any(PACKAGE.rglob(name)), name
