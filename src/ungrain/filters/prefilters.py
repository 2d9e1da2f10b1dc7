"""The smoothed copies that NL-means can match on, as users name them."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from ungrain._errors import OptionError


class Bilateral(NamedTuple):
    spatial: float  # a sigma in pixels
    range: float  # a sigma in 8-bit units


class Pilot(NamedTuple):
    """A first pass of NL-means within the frame, at `scale` times the strength."""

    scale: float = 0.7  # set by hand: at full strength the guide loses detail that matching needs


Prefilter: TypeAlias = Bilateral | Pilot


def parse_prefilter(text: object) -> Prefilter:
    name, colon, rest = text.partition(":") if isinstance(text, str) else ("", "", "")
    try:
        numbers = [float(each) for each in rest.split(",")] if colon else []
    except ValueError:
        name, numbers = "", []
    match name.lower(), numbers:
        case "nlm", []:
            return Pilot()
        case "nlm", [scale]:
            return Pilot(_within("SCALE", scale, 0.01, 10))
        case "bilateral", [spatial, range_]:
            # Other programs give R as a share of the full range, and under one 8-bit step it would do nothing.
            range_ = _within("R", range_, 0.001, 255) * (255 if range_ < 1 else 1)
            return Bilateral(_within("S", spatial, 0.1, 12), range_)
    raise OptionError(f"prefilter must be bilateral:S,R or nlm or nlm:SCALE, not {text!r}")


def _within(name: str, value: float, low: float, high: float) -> float:
    if not low <= value <= high:
        raise OptionError(f"the prefilter's {name} must be from {low} to {high}, not {value:g}")
    return value
