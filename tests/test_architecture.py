"""The rules of the source tree that import-linter cannot check."""

import ast
import re
from collections import Counter
from pathlib import Path

import pytest

import ungrain

ROOT = Path(ungrain.__file__).parent
MODULES = {
    ".".join(("ungrain", *path.relative_to(ROOT).with_suffix("").parts)): path.read_text(encoding="utf-8")
    for path in sorted(ROOT.rglob("*.py"))
}
IMPORTS = ast.Import | ast.ImportFrom
MAX_FILES = 17  # "about 15", not counting __init__.py


def private_imports(module, source):
    """A layer is a child of `ungrain`. Below it, whatever begins with an underscore is its own."""
    for node in ast.walk(ast.parse(source)):
        for alias in node.names if isinstance(node, IMPORTS) else ():
            name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
            package, layer, *rest = [*name.split("."), ""]
            if package == "ungrain" and layer != module.split(".")[1] and any(re.match("_[^_]", x) for x in rest):
                yield f"{module}: {name}"


def unexplained_imports(module, source):
    """Each run of imports inside a function says why, in a comment on one of its lines or just above."""
    lines = source.splitlines()
    functions = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef))
    for node in {inner for function in functions for inner in ast.walk(function)}:
        for body in (getattr(node, name, None) for name in ("body", "orelse", "finalbody")):
            run = []
            for statement in [*body, None] if isinstance(body, list) else ():
                if isinstance(statement, IMPORTS):
                    run.append(statement)
                elif run:
                    text = "\n".join(lines[run[0].lineno - 2 : run[-1].end_lineno])
                    if not re.search("#.*(start-up|optional|platform)", text, re.IGNORECASE):
                        yield f"{module}:{run[0].lineno}"
                    run = []


@pytest.mark.parametrize(
    ("check", "bad", "good"),
    [
        (private_imports, "from ungrain.runtime._cache import store", "from ungrain.jobs.run import _limiter"),
        (private_imports, "from ungrain.filters.engine import _STAGES", "from ungrain._errors import OptionError"),
        (unexplained_imports, "def f():\n    import json", "def f():\n    import json  # for start-up time"),
    ],
)
def test_the_checks_tell_good_from_bad(check, bad, good):
    assert [len(list(check("ungrain.jobs.api", source))) for source in (bad, good)] == [1, 0]


@pytest.mark.parametrize("check", [private_imports, unexplained_imports])
def test_the_source_has_none(check):
    assert [fault for module, source in MODULES.items() for fault in check(module, source)] == []


def test_no_folder_is_crowded():
    counts = Counter(module.rpartition(".")[0] for module in MODULES if not module.endswith(".__init__"))
    assert {folder: count for folder, count in counts.items() if count > MAX_FILES} == {}
