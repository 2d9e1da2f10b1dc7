"""Each shell example in the manual can be pasted into PowerShell and cmd.exe, or has twins that can."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
ONLY_POSIX = re.compile(r"['$\\;&`#]|^\s*(export |for |\./|\w+=)| /\w")
OUR_COMMENT = re.compile(r"^(ungrain [^|#]*) # [^&|<>]*$")  # cmd.exe has no such comments, so the command drops them
ONLY_FOR_LINUX = "speed.md"


def test_every_example_suits_windows_or_has_twins():
    unfit = []
    for page in ROOT / "README.md", *ROOT.glob("docs/*.md"):
        blocks = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
        for at, (language, text) in enumerate(blocks):
            has_twins = [each for each, _ in blocks[at + 1 : at + 2]] in (["bat"], ["powershell"])
            if language == "sh" and not has_twins and page.name != ONLY_FOR_LINUX:
                unfit += [line for line in text.splitlines() if ONLY_POSIX.search(OUR_COMMENT.sub(r"\1", line))]
    assert unfit == []
