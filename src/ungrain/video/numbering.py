"""Names of numbered images, such as `scan/%04d.tif`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ungrain.video.options import IMAGE_CODECS


@dataclass(frozen=True)
class Numbering:
    folder: Path
    before: str
    digits: int
    after: str

    @staticmethod
    def of(path: Path) -> Numbering | None:
        """The pattern in an image's name, if it has one. Any other `%` is only a character."""
        match = re.fullmatch(r"(.*)%([0-9]{0,2})d(.*)", path.name, re.DOTALL)
        if not match or path.suffix.lower() not in IMAGE_CODECS:
            return None
        return Numbering(path.parent, match[1], int(match[2] or 0), match[3])

    def name(self, number: int) -> str:
        return f"{self.before}{number:0{self.digits}}{self.after}"

    def path(self, number: int) -> Path:
        return self.folder / self.name(number)

    def existing(self) -> list[int]:
        return self.numbers_among(os.listdir(self.folder))

    def numbers_among(self, names: Iterable[str]) -> list[int]:
        pattern = re.compile(f"{re.escape(self.before)}([0-9]+){re.escape(self.after)}")
        matches = filter(None, map(pattern.fullmatch, names))
        return sorted(int(match[1]) for match in matches if self.name(int(match[1])) == match[0])


def stands_for(name: Path, file: Path) -> bool:
    """Whether `name` is the file's, or is a pattern that takes it in. The file need not exist."""
    real, numbering = Path(os.path.realpath(file)), Numbering.of(name)
    if numbering and Path(os.path.realpath(numbering.folder)) == real.parent and numbering.numbers_among([real.name]):
        return True
    return Path(os.path.realpath(name)) == real
