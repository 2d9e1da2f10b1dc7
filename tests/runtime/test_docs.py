import re
import runpy
from dataclasses import fields
from pathlib import Path

import pytest

from ungrain import lanes, runtime

PAGE = (Path(__file__).parents[2] / "docs" / "runtime.md").read_text()


@pytest.mark.parametrize("example", re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL), ids=["kernel", "devices"])
def test_the_examples_run(example, backend, tmp_path, monkeypatch):
    if "open_backend()" in example:
        monkeypatch.setenv("UNGRAIN_ACCELERATORS", backend.accelerator)
        monkeypatch.setenv("UNGRAIN_DEVICE", str(backend.device))
    (tmp_path / "example.py").write_text(example)
    assert runpy.run_path(str(tmp_path / "example.py")).get("backend", backend) is backend


def test_every_function_capability_and_hint_is_on_the_page():
    names = [name for name in (*runtime.__all__, *lanes.__all__) if name.islower()]
    names += [each.name for each in (*fields(runtime.Capabilities), *fields(runtime.Hints))]
    assert [name for name in names if not re.search(rf"\b{name}\b", PAGE)] == []
