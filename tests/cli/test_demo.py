import os
import re
from pathlib import Path

import pytest

from ungrain.cli import main


def test_the_demo_cleans_its_clip_and_can_be_run_again(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ungrain.jobs.tools.demo.FRAMES", 8)
    for _ in range(2):
        assert main(["demo", "-A", "cpu"]) == 0
        before, after = map(float, re.findall(r"([\d.]+) dB", capsys.readouterr().out))
        assert before == pytest.approx(30.2, abs=0.2)  # grain of 9 in luma and 5 in chroma
        assert after > before + 6
    assert {"demo-noisy.y4m", "demo-denoised.y4m", "demo-compare.mp4"} <= set(os.listdir())


def test_the_demo_spares_a_file_that_is_not_its_own(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("demo-noisy.y4m").write_text("mine")
    assert main(["demo", "-A", "cpu"]) == 1
    assert "demo-noisy.y4m exists" in capsys.readouterr().err
    assert Path("demo-noisy.y4m").read_text() == "mine"
