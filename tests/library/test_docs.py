import pytest

from tests.library.clips import as_y4m, examples, noisy_yuv

EXAMPLES = examples("library.md")


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
def test_each_example_runs(number, tmp_path, monkeypatch):
    for sign, module in ("import torch", "torch"), (".mkv", "av"):
        if sign in EXAMPLES[number]:
            pytest.importorskip(module)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "noisy.y4m").write_bytes(as_y4m(noisy_yuv(12)))
    exec(EXAMPLES[number], {})


def test_the_examples_cover_the_public_functions():
    assert all(f"ungrain.{name}(" in "".join(EXAMPLES) for name in ("denoise", "denoise_file", "Denoiser"))
