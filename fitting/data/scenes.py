"""Clean clips: pictures set in motion, in layers, with the events that a denoiser must not mistake for noise."""

from __future__ import annotations

from collections.abc import Iterator

import cv2
import numpy as np

from fitting.data.colour import Clip
from fitting.data.draws import Array, Draws, blurred
from fitting.data.pictures import Material, night_sky


def _graded(picture: Array, draws: Draws) -> Array:
    if draws.chance(0.4):
        picture = cv2.addWeighted(picture, 1 + (amount := draws.uniform(0.2, 1.2)), blurred(picture, 1), -amount, 0)
    elif draws.chance(0.12):
        picture = blurred(picture, draws.uniform(0.5, 2.5))
    gain, offset = 1.0, 0.0
    if draws.chance(0.35):
        gain = draws.uniform(1, 1.6)
        offset = (1 - gain) * draws.uniform(60, 130)
    elif draws.chance(0.3):  # low light, or the flat look of log footage
        gain, offset = draws.uniform(0.2, 0.7), draws.pick((0.0, draws.uniform(0, 70)))
    saturation = draws.pick((0.0, draws.uniform(0.6, 1.4), draws.uniform(1.4, 2.5)), (4, 86, 10))
    matrix = saturation * np.eye(3) + (1 - saturation) / 3
    if draws.chance(0.25):
        matrix = matrix[draws.generator.permutation(3)] * (1 + 0.08 * draws.normal(3, 1))
    return cv2.transform(picture, np.hstack([gain * matrix, np.full((3, 1), offset)]))


def _textured_spot(picture: Array, draws: Draws) -> Array:
    """The busiest of a few places, since much of a photograph is sky."""
    height, width = picture.shape[:2]
    spots = [
        (int(width * draws.uniform(0.2, 0.8)), int(height * draws.uniform(0.2, 0.8)))
        for _ in range(draws.integer(1, 4))
    ]

    def detail(spot: tuple[int, int]) -> float:
        x, y = spot
        return float(np.abs(np.diff(picture[max(y - 96, 0) : y + 96 : 8, max(x - 96, 0) : x + 96, 1])).mean())

    return np.array(max(spots, key=detail), np.float32)


def _moving(picture: Array, times: Array, side: int, scale: float, speed: float, draws: Draws) -> Iterator[Array]:
    """Views of a picture by a camera that pans, shakes, zooms and rolls, while the picture sways."""
    grid = np.dstack(np.meshgrid(*[np.arange(side, dtype=np.float32) - side / 2] * 2))
    spot, velocity = _textured_spot(picture, draws), speed * draws.normal(2)
    shake = np.cumsum(draws.normal(len(times), 2), 0) * min(speed, 3) * draws.pick((0.0, 0.2, 0.7))
    zoom, roll = draws.normal(2) * min(speed, 6) * (0.003, 0.0015) * draws.chance(0.6)
    angle = draws.pick((0.0, draws.uniform(0, 2 * np.pi)), (3, 1))
    mirror = np.diag([draws.pick((-1, 1)), 1])
    sways, cells, rate = [], int(draws.log_uniform(3, 48)), draws.log_uniform(0.1, 1.2)
    if speed and draws.chance(0.45):
        size = draws.log_uniform(0.1, 1) * min(side / cells / 3, 3 * speed / rate + 1)
        sways = [size * np.dstack([draws.smooth(side, side, cells) for _ in "xy"]) for _ in range(2)]
    turbulent = speed > 1 and draws.chance(0.12)  # spray and flames: texture that no two frames share
    if speed > 2 and draws.chance(0.3):
        shutter = draws.uniform(0.1, 0.3) * scale
        picture = blurred(picture, 0.3 + shutter * abs(float(velocity[0])), 0.3 + shutter * abs(float(velocity[1])))
    for number, time in enumerate(times.tolist()):
        if number == 0 or (speed and time != times[number - 1]):
            turn = angle + roll * time
            rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
            centre = spot + scale * (velocity * time + shake[number])
            places = grid
            if sways:
                places = grid + cv2.addWeighted(sways[0], np.sin(rate * time), sways[1], np.cos(rate * time), 0)
            if turbulent:
                places = places + min(speed, 5) * np.dstack([draws.smooth(side, side, cells) for _ in "xy"])
            affine = np.column_stack([scale * np.exp(zoom * time) * rotation @ mirror, centre])
            maps = cv2.split(cv2.transform(places, affine))
            view = cv2.remap(picture, maps[0], maps[1], cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT_101)
        yield view


def _cut_out(picture: Array, draws: Draws) -> Array:
    """The picture with a ragged opacity as its fourth channel."""
    height, width = picture.shape[:2]
    field = draws.smooth(height, width, draws.integer(3, 16))
    field += draws.uniform(0, 0.4) * draws.smooth(height, width, draws.integer(20, 120))
    opacity = np.clip((field - draws.uniform(0, 1)) * draws.log_uniform(10, 150), 0, 1)
    return cv2.merge([picture, opacity])


def _animated(material: Material, frames: int, side: int, draws: Draws) -> Array:
    times = np.arange(frames) - frames // 2
    if draws.chance(0.07):  # drawings held for two or three frames
        times = times // (hold := draws.integer(2, 3)) * hold
    scale = draws.uniform(0.9, 1.9) if draws.chance(0.68) else draws.uniform(0.35, 0.9)
    speed = 0.0 if draws.chance(0.2) else draws.log_uniform(0.1, 9)
    clip = np.stack(list(_moving(_graded(material.picture(draws), draws), times, side, scale, speed, draws)))
    for _ in range(draws.pick((0, 1, 2), (8, 9, 2) if frames > 1 else (4, 1, 0))):
        layer = _cut_out(_graded(material.picture(draws), draws), draws)
        views = _moving(layer, times, side, scale * draws.uniform(0.8, 1.2), draws.log_uniform(0.5, 10), draws)
        for frame, view in zip(clip, views, strict=True):
            opacity = np.clip(view[..., 3], 0, 1)
            frame[:] = cv2.blendLinear(cv2.cvtColor(view, cv2.COLOR_RGBA2RGB), frame, opacity, 1 - opacity)
    return clip


def _filmed(clip: Array, frames: int, side: int, draws: Draws) -> Array:
    step = draws.pick([each for each in (1, 1, 2) if (frames - 1) * each < len(clip)])
    first = draws.integer(0, len(clip) - 1 - (frames - 1) * step)
    crop = min(*clip.shape[1:3], int(side * draws.uniform(1, 1.5)))
    top, left = (draws.integer(0, size - crop) for size in clip.shape[1:3])
    views = clip[first::step][:frames, top : top + crop, left : left + crop][:: draws.pick((-1, 1))]
    how = cv2.INTER_AREA if crop > side else cv2.INTER_CUBIC
    resized = np.vstack([cv2.resize(view.astype(np.float32), (side, side), interpolation=how) for view in views])
    return _graded(resized, draws).reshape(frames, side, side, 3)


def _add_events(clip: Array, draws: Draws) -> None:
    frames, side = clip.shape[:2]
    if draws.chance(0.08):  # a fade
        clip *= np.linspace(1, draws.uniform(0.4, 1), frames, dtype=np.float32)[:, None, None, None]
    if draws.chance(0.05):  # a flash
        clip[draws.integer(0, frames - 1)] += draws.uniform(10, 70)
    if draws.chance(0.07):  # flicker
        clip *= 1 + draws.uniform(0.005, 0.05) * draws.normal(frames, 1, 1, 1)
    if draws.chance(0.15):  # sparks and rain, which last one frame
        for frame in clip:
            for _ in range(draws.integer(1, 12)):
                top, left, size = draws.integer(0, side), draws.integer(0, side), draws.integer(2, 5)
                speck = frame[top : top + size * draws.pick((1, 1, 1, 4)), left : left + size]
                speck += draws.pick((1, 1, -1)) * draws.uniform(40, 150)


def uneventful_scene(material: Material, frames: int, side: int, draws: Draws, filmed_share: float = 0.06) -> Array:
    """Like `scene`, but unclipped, and with nothing that `--dirt` or `--deflicker` would remove."""
    filmed = [clip for clip in material.clips if len(clip) >= frames > 1]
    if filmed and draws.chance(filmed_share):
        return _filmed(draws.pick(filmed), frames, side, draws)
    return _animated(material, frames, side, draws)


def in_low_light(clip: Array, draws: Draws) -> Array:
    """Dim and soft, as through an open lens. Some are all but blank, so that a peak of noise is not always a star."""
    gain, blur = draws.uniform(0.25, 1), draws.pick((draws.uniform(0.6, 2), draws.uniform(3, 9)), (3, 1))
    return np.stack([gain * blurred(frame, blur) for frame in clip]) + draws.uniform(0, 25)


def with_soft_chroma(clip: Clip, draws: Draws) -> Clip:
    """A camera's colour has less detail than that of a photograph that has been shrunk."""
    blur = draws.uniform(0.7, 2.5)
    return [clip[0], *(np.stack([blurred(frame, blur) for frame in plane]) for plane in clip[1:])]


def star_field(frames: int, side: int, draws: Draws) -> Array:
    """Like `scene`: a night sky that drifts slowly, with nothing before it."""
    scale, speed = draws.uniform(0.9, 1.4), draws.log_uniform(0.08, 1.5)
    views = _moving(night_sky(draws), np.arange(frames) - frames // 2, side, scale, speed, draws)
    return np.clip(np.stack(list(views)), 0, 255)


def scene(material: Material, frames: int, side: int, draws: Draws) -> Array:
    """RGB floats from 0 to 255, as (frames, side, side, 3)."""
    clip = uneventful_scene(material, frames, side, draws)
    _add_events(clip, draws)
    return np.clip(clip, 0, 255, out=clip)
