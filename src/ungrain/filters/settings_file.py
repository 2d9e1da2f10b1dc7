"""`--settings FILE.toml`: the filter's options and zones, with errors that name the line."""

from __future__ import annotations

import itertools
import json
import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from ungrain._errors import OptionError
from ungrain.filters.zones import Zone, unknown_key

VERSION = 1

_ZONE_HEADER = re.compile(r"""\s*\[\[?\s*["']?zone\b""")


class SettingsFile:
    """`values` are keywords of `Options`, of which `known` has the names that a file may hold."""

    def __init__(self, path: Path, known: Collection[str]) -> None:
        self._path = path
        try:
            text = path.read_text("utf-8-sig")
        except OSError as error:
            raise OptionError(f"cannot read the settings in {path}: {error.strerror or error}") from None
        except UnicodeDecodeError:
            raise OptionError(f"{path} is not UTF-8 text: save it again with that encoding") from None
        self._lines = text.split("\n")
        try:
            document = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise self._syntax_error(str(error)) from None
        try:
            self.values = self._values(document, known)
        except OptionError as error:
            raise self.located(error) from None

    def _values(self, document: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
        version = document.pop("version", VERSION)
        if type(version) is not int or version != VERSION:
            raise OptionError(f"this ungrain reads settings of version {VERSION}, not version {version!r}")
        zones = document.pop("zone", [])
        zones = [zones] if isinstance(zones, dict) else zones
        if not (isinstance(zones, list) and all(isinstance(zone, dict) for zone in zones)):
            raise OptionError("each zone must start with a line that reads [[zone]]")
        values = _underscored(document)
        for key in values:
            if key not in known:
                raise OptionError(unknown_key(key, [*known, "zone", "version"]))
        if isinstance(mask := values.get("mask"), str) and mask:
            if not mask.isprintable():
                raise OptionError("put the mask's name in 'single quotes', or its backslashes are read as escapes")
            values["mask"] = str(self._path.parent / mask)
        return values | {"zones": [_underscored(zone) for zone in zones]}

    def located(self, error: OptionError, overridden: Collection[str] = ()) -> OptionError:
        """The same error with the file and line, if it is about a zone or an option that came from here."""
        message = str(error)
        starts = [0, *(at for at, line in enumerate(self._lines) if _ZONE_HEADER.match(line)), len(self._lines)]
        sections = [range(*ends) for ends in itertools.pairwise(starts)]
        if (zone := re.match(r"zone (\d+): ", message)) and "zones" not in overridden:
            section = sections[int(zone[1])] if int(zone[1]) < len(sections) else range(0)  # else it is inline
            line = self._line_named(message, section) or (section.start + 1 if section else None)
            return OptionError(f"{self._path}{f', line {line}' * bool(line)}, {message}")
        if line := self._line_named(message, sections[0], overridden):
            return OptionError(f"{self._path}, line {line}: {message}")
        return error if overridden else OptionError(f"{self._path}: {message}")

    def _line_named(self, message: str, section: Iterable[int], but: Collection[str] = ()) -> int | None:
        """The number of the line whose key the message names first."""
        found = []
        for at in section:
            if (key := re.match(r"""[\s\["']*([\w-]+)""", self._lines[at])) and key[1].replace("-", "_") not in but:
                named = re.search(rf"\b{re.sub('[-_]', '[-_ ]', key[1])}\b", message)
                found += [(named.start(), -len(key[1]), at + 1)] if named and key[1] != "zone" else []
        return min(found)[2] if found else None

    def _syntax_error(self, message: str) -> OptionError:
        place = re.search(r" \(at line (\d+), column \d+\)", message)
        if place is None:
            return OptionError(f"{self._path} is not valid TOML: {message}")
        line = self._lines[int(place[1]) - 1].strip()[:80]
        advice = """text needs "straight quotes", a path with backslashes 'single' ones, and a decimal a point"""
        if re.search(r"=\s*(true|false|yes|no|on|off)\s*(#|$)", line, re.IGNORECASE) and "Invalid value" in message:
            advice = "a switch is true or false, in lower case"
        return OptionError(f"{self._path}, line {place[1]}: {message[: place.start()].lower()} in {line!r} ({advice})")


def settings_text(options: Mapping[str, Any], zones: Iterable[Zone]) -> str:
    """A file that holds these keywords of `Options`."""
    tables = [{"version": VERSION, **options}, *({"frames": zone.frames, **zone.changes} for zone in zones)]
    # JSON's numbers, truth values and strings are TOML's too.
    lines = ([f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in each.items()] for each in tables)
    return "\n[[zone]]\n".join(map("".join, lines))


def _underscored(table: dict[str, Any]) -> dict[str, Any]:
    """A key may be spelled as its flag is, with dashes."""
    for key in table:
        if "-" in key and key.replace("-", "_") in table:
            raise OptionError(f"{key} is given twice")
    return {key.replace("-", "_"): value for key, value in table.items()}
