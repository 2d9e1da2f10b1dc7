"""All that 0.1.0 (commit 0f0df98) offered is still there. A later release may add what is optional.

surface.json is what this file prints when it is run as a script with that commit on the path.
"""

import ast
import dataclasses
import enum
import importlib
import importlib.util
import inspect
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import ungrain

HERE = Path(__file__).parent
CLIP = HERE / "resume" / "in.y4m"
MODULES = ["ungrain", "ungrain.runtime", "ungrain.runtime.tune", "ungrain.runtime.storage", "ungrain.lanes"]
COMMANDS = ["", "preview", "batch", "measure", "demo", "devices", "tune"]
QUICK = {"preset": "veryfast", "accelerators": "cpu", "tune": "off"}
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")

# What `**options` took: each with its default, then within a call that gives it another value.
KEYWORDS = {
    "algorithm": ("collaborative", {"algorithm": "nlmeans-hq"}),
    "preset": (None, {"preset": "veryslow"}),
    "strength": (None, {"strength": 0.0}),
    "luma_strength": (None, {"luma_strength": 0}),
    "chroma_strength": (None, {"chroma_strength": 0}),
    "sigma": (None, {"sigma": 5}),
    "temporal_radius": (None, {"temporal_radius": 1}),
    "patch_radius": (None, {"patch_radius": 2, "algorithm": "nlmeans"}),
    "search_radius": (None, {"search_radius": 2, "algorithm": "nlmeans"}),
    "prefilter": (None, {"prefilter": "nlm", "algorithm": "nlmeans"}),
    "depth": (None, {"depth": 10}),
    "dither": (False, {"dither": True}),
    "tune": ("auto", {"tune": "cached"}),
    "accelerators": (None, {"accelerators": ["cpu"]}),
    "device": (None, {"device": "cpu"}),
}


def default_of(value):
    if value is inspect.Parameter.empty:
        return "required"
    is_plain = value is None or isinstance(value, int | float | str | bytes | tuple | np.dtype)
    return repr(value) if is_plain else "optional"


def parameters_of(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # as for an exception with no constructor of its own
        return None
    return [f"{each.name} {each.kind.name} {default_of(each.default)}" for each in parameters]


def is_ours(thing):
    return thing.__module__.partition(".")[0] == "ungrain"


def members_of(kind):
    """Methods with their parameters, and attributes, whether of the class or set by its constructor."""
    protocols = {"__call__", "__enter__", "__exit__", "__len__", "__iter__", "__getitem__", "__setitem__"}
    names = set()
    for base in filter(is_ours, kind.__mro__):
        names |= {*vars(base), *inspect.get_annotations(base)}
        constructor = vars(base).get("__init__")
        if inspect.isfunction(constructor) and not dataclasses.is_dataclass(base):
            nodes = ast.walk(ast.parse("if 1:\n" + inspect.getsource(constructor)))
            stored = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
            names |= {node.attr for node in stored if ast.unparse(node.value) == "self"}
    members = {name: getattr(kind, name, None) for name in sorted(names) if name[0] != "_" or name in protocols}
    return {
        name: {"parameters": parameters_of(each)} if inspect.isfunction(each) or inspect.ismethod(each) else {}
        for name, each in members.items()
    }


def describe(thing):
    if isinstance(thing, enum.EnumType):
        return {"values": {each.name: str(each.value) for each in thing}, "members": members_of(thing)}
    if inspect.isclass(thing):
        found = {"parameters": parameters_of(thing), "members": members_of(thing)}
        if issubclass(thing, BaseException):
            found["bases"] = {base.__name__: {} for base in thing.__mro__ if base.__name__[0] != "_"}
        return found
    if inspect.isroutine(thing):
        return {"parameters": parameters_of(thing)}
    return {"members": members_of(type(thing))} if is_ours(type(thing)) else {}


def names_of(module):
    module = importlib.import_module(module)
    return {name: describe(getattr(module, name)) for name in module.__all__}


def vapoursynth_names():
    """Read from the source, since the module cannot be imported before Python 3.12."""
    tree = ast.parse(Path(importlib.util.find_spec("ungrain.vapoursynth").origin).read_text())
    (names,) = (node.value for node in tree.body if ast.unparse(node).startswith("__all__ ="))
    stubs = {}
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name in ast.literal_eval(names):
            exec(f"from __future__ import annotations\ndef {node.name}({ast.unparse(node.args)}): ...", stubs)
    return {name: describe(stubs.get(name)) for name in ast.literal_eval(names)}


def result_names(folder):
    result = ungrain.denoise_file(CLIP, folder / "result.y4m", **QUICK)
    return {"result": members_of(type(result)), "scene": members_of(type(result.scenes[0]))}


def command(*words, folder=None, status=0):
    done = subprocess.run([sys.executable, "-m", "ungrain", *words], cwd=folder, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout


def flags_of(name):
    """Each spelling, with its long form and whether it takes a value."""
    text = command(*name.split(), "--help")
    flags = {}
    for spellings, value in re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)( [^ \n/]+)?", text, re.MULTILINE):
        forms = spellings.split(", ")
        flags |= dict.fromkeys(forms, max(forms, key=len) + " VALUE" * bool(value))
    return flags | {f"ungrain {each}": "command" for each in re.findall(r"^  ungrain (\w+)  ", text, re.MULTILINE)}


def keys_of(value):
    """The tree of keys. A list stands for all of its items together."""
    if isinstance(value, list):
        return {"[]": {key: keys for item in value for key, keys in keys_of(item).items()}}
    return {key: keys_of(item) for key, item in value.items()} if isinstance(value, dict) else {}


def json_keys(folder):
    shutil.copy(CLIP, folder)
    (folder / "bad.y4m").write_text("not a video")

    def report(words, status=0):
        flags = [f"--{name}={value}" for name, value in QUICK.items()]
        command(*words.split(), *flags, "--report", "report.json", folder=folder, status=status)
        return json.loads((folder / "report.json").read_text())

    outputs = {
        "report": report("in.y4m out.y4m --resume"),
        "failed report": report("bad.y4m failed.y4m", status=1),
        "batch report": report("batch in.y4m --to clean"),
        "batch report, skipped and failed": report("batch in.y4m bad.y4m --to clean", status=1),
        "measure": json.loads(command("measure", "in.y4m", "--json", "-A", "cpu", folder=folder)),
        "devices": json.loads(command("devices", "--json")),
    }
    return {name: keys_of(output) for name, output in outputs.items()}


def broken_parameters(old, new):
    old, new = ([each.split(" ", 2) for each in side or ()] for side in (old, new))
    by_name = {each[0]: each for each in new}
    for place, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR_"):
            if kind not in (each[1] for each in new):
                yield f"*{name} is gone"
        elif name not in by_name:
            yield f"{name} is gone"
        elif by_name[name][1] not in (kind, "POSITIONAL_OR_KEYWORD"):
            yield f"{name} is no longer {kind}"
        elif kind in POSITIONAL and new.index(by_name[name]) != place:
            yield f"{name} has moved"
        elif default not in ("required", by_name[name][2]):
            yield f"{name} no longer defaults to {default}"
    for name, kind, default in new:
        if default == "required" and not kind.startswith("VAR_") and name not in (each[0] for each in old):
            yield f"{name} is new and required"


def broken(old, new, path=""):
    """How `new` falls short of being a compatible superset of `old`."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [f"{path} was {old}, and is {new}"]
    faults = []
    for key, value in old.items():
        if key not in new:
            faults.append(f"{path}/{key} is gone")
        elif key == "parameters" and not isinstance(value, dict):
            faults += [f"{path}: {fault}" for fault in broken_parameters(value, new[key])]
        else:
            faults += broken(value, new[key], f"{path}/{key}")
    return faults


@pytest.fixture(scope="module")
def released():
    return json.loads((HERE / "surface.json").read_text())


@pytest.mark.parametrize("module", MODULES)
def test_names_and_parameters(released, module):
    assert broken(released["modules"][module], names_of(module)) == []


def test_the_vapoursynth_filter(released):
    assert broken(released["vapoursynth"], vapoursynth_names()) == []


def test_the_result_of_denoise_file_and_its_scenes(released, tmp_path):
    assert broken(released["denoise_file"], result_names(tmp_path)) == []


@pytest.mark.parametrize("name", COMMANDS)
def test_commands_and_flags(released, name):
    assert broken(released["commands"][name], flags_of(name)) == []


def test_the_keys_of_json_outputs(released, tmp_path):
    assert broken(released["json"], json_keys(tmp_path)) == []


def calls_with(keyword):
    default, other = KEYWORDS[keyword]
    idle = {"strength": 0, "device": "cpu"} | ({"accelerators": "cpu"} if keyword != "accelerators" else {})
    return [{keyword: default} | idle, idle | other]


@pytest.mark.parametrize("keyword", KEYWORDS)
def test_each_keyword_is_taken(keyword, tmp_path):
    ungrain.Denoiser(**{keyword: KEYWORDS[keyword][0]})
    clip = np.zeros((2, 16, 16), np.uint8)
    for options in calls_with(keyword):
        assert len(list(ungrain.Denoiser(**options).stream(clip))) == 2
        assert ungrain.denoise(clip, **options).shape == clip.shape
        assert ungrain.denoise_file(CLIP, tmp_path / "out.y4m", overwrite=True, **options).frames == 8


@pytest.mark.parametrize("keyword", KEYWORDS)
def test_each_keyword_is_taken_in_vapoursynth(keyword):
    vs = pytest.importorskip("vapoursynth")
    from ungrain.vapoursynth import denoise

    for options in calls_with(keyword):
        assert len(denoise(vs.core.std.BlankClip(width=16, height=16, length=2, format=vs.GRAY8), **options)) == 2


@pytest.mark.parametrize(
    ("function", "is_compatible"),
    [
        (lambda a, b=1, d=0, *, c=2, e=0: 0, True),
        (lambda a, d=0, b=1, *, c=2: 0, False),
        (lambda a, *, b=1, c=2: 0, False),
        (lambda a, b=1, *, c=3: 0, False),
        (lambda a, b=1, *, c=2, d: 0, False),
        (lambda a, b=1: 0, False),
    ],
)
def test_only_optional_additions_pass(function, is_compatible):
    assert (broken(describe(lambda a, b=1, *, c=2: 0), describe(function)) == []) == is_compatible


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        surface = {
            "modules": {module: names_of(module) for module in MODULES},
            "vapoursynth": vapoursynth_names(),
            "denoise_file": result_names(Path(scratch)),
            "commands": {name: flags_of(name) for name in COMMANDS},
            "json": json_keys(Path(scratch)),
        }
    print(json.dumps(surface, indent=1))
