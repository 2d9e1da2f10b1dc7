"""Splits the strength that options ask for into the filter's own, and a ratio r that later stages apply.

Since r acts only after the filter, a frame's result never depends on the r of the frames that it drew on.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ungrain.filters.analysis.noise import Noise
from ungrain.filters.analysis.noise_model import CURVE_STEP, KNOTS, overall_sigma
from ungrain.filters.core.planes import Plane
from ungrain.filters.options import Options

Curves: TypeAlias = NDArray[np.float64]  # by plane and knot

# In 8-bit units, set by hand: about a fifth of the video range at each end, and a quarter to fade over.
_SHADOWS, _HIGHLIGHTS = (112, 48), (144, 208)  # where each begins, and where it rules alone


def _smoothstep(along: NDArray[np.float64]) -> NDArray[np.float64]:
    along = np.clip(along, 0, 1)
    return along * along * (3 - 2 * along)


def _fade(begins: int, rules: int) -> NDArray[np.float64]:
    return _smoothstep((np.arange(KNOTS) * CURVE_STEP - begins) / (rules - begins))


def wanted_strength(options: Options, plane: Plane) -> NDArray[np.float64]:
    """At each knot. A plane with a strength of its own keeps its ratio to the common one in every tone."""
    common = 1.0 if options.strength is None else options.strength
    own = options.chroma_strength if plane.chroma else options.luma_strength
    middle = common if own is None else own
    curve = np.full(KNOTS, float(middle))
    for tone, ends in ((options.shadow_strength, _SHADOWS), (options.highlight_strength, _HIGHLIGHTS)):
        if tone is not None and (own is None or common):
            share = _fade(*ends)
            curve = (1 - share) * curve + share * (tone if own is None else tone * own / common)
    return curve


def is_filtered(options: Options, plane: Plane) -> bool:
    """In any frame."""
    is_literal = options.algorithm == "nlmeans" and options.strength_of(chroma=plane.chroma) is not None
    if plane.alpha or (options.sigma == 0 and not is_literal):
        return False
    return any(wanted_strength(each, plane).any() for each in options.by_frame().values)


def _own_strength(options: Options, plane: Plane) -> float | None:
    """The film's. Where that is 0, and only a zone or a tone asks for more, the algorithm's own choice."""
    return options.strength_of(chroma=plane.chroma) or (options.strength if options.algorithm == "nlmeans" else None)


def share_removed(ratios: NDArray[np.float64]) -> NDArray[np.float64]:
    """How much of the filter's change to make: exactly 0 at r = 0, and exactly 1 from r = 1 on.

    It is flat at 1, so that a sigma a little under the measured one costs nothing, and makes half the change at a half.
    """
    return _smoothstep(ratios)


class Strengths:
    """For `planes`, which are the colour planes.

    A `blind` filter takes no strength or sigma, so it runs on every plane at 1 and all is left to r.
    """

    def __init__(self, options: Options, planes: Sequence[Plane], *, blind: bool = False) -> None:
        zones = options.by_frame()
        wanted = {each: np.array([wanted_strength(each, plane) for plane in planes]) for each in zones.values}
        active = [place for place, plane in enumerate(planes) if is_filtered(options, plane)]

        # What the filter is given, by the plane's place. None leaves it to the algorithm.
        self.filtered: dict[int, float | None] = {
            place: None if blind else _own_strength(options, planes[place])
            for place in (range(len(planes)) if blind and active else active)
        }
        self.sigma = None if blind else options.sigma  # what the analysis is given
        # What r follows, against the measured noise.
        self.given_sigmas = None
        if blind and options.sigma:
            self.given_sigmas = np.array([[options.sigma * plane.noise_gain] for plane in planes])

        is_active = np.isin(range(len(planes)), active)[:, None]
        own = np.array([[self.filtered.get(place) or 1.0] for place in range(len(planes))])
        by_zone = {each: curves * is_active / own for each, curves in wanted.items()}
        self.curves = zones.map(by_zone.__getitem__)  # r, but for what `given_sigmas` add to it
        self.shares_not_kept = zones.map(lambda each: 1 - (each.keep_noise or 0))

        ratios = np.array(list(by_zone.values()))  # by zone, plane and knot
        follows_noise, keeps = self.given_sigmas is not None, any(each.keep_noise for each in wanted)
        self.blended = [place for place in self.filtered if follows_noise or keeps or (ratios[:, place] != 1).any()]
        self.by_tone = bool((ratios != ratios[..., :1]).any())

    def exceeding(self, curves: Curves) -> list[int]:
        """The places of the planes in which r may be above 1."""
        return [place for place, curve in enumerate(curves) if curve.max() > (1 if self.given_sigmas is None else 0)]

    def ratios(self, curves: Curves, frame: int, noise: Noise) -> Curves:
        """The r that these curves come to in this frame's noise."""
        if self.given_sigmas is not None:
            curves = curves * self.given_sigmas / overall_sigma(noise.model(frame))[:, None]
        return curves
