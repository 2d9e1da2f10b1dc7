"""Between arrays and VapourSynth clips."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import vapoursynth as vs


def node_of(frames, form, properties=lambda number: {}, requests=None):
    """A clip of these frames, each a 2-D array or a sequence of planes. Requests for them are noted in `requests`."""

    def planes(number):
        return [frames[number]] if np.ndim(frames[number][0]) == 1 else frames[number]

    def fill(n, f):
        frame = f.copy()
        for index, plane in enumerate(planes(n)):
            np.copyto(np.asarray(frame[index]), plane)
        frame.props.update(properties(n))
        if requests is not None:
            requests.append(n)
        return frame

    height, width = planes(0)[0].shape
    blank = vs.core.std.BlankClip(format=form, width=width, height=height, length=len(frames), fpsnum=25)
    return blank.std.ModifyFrame(blank, fill)


def planes_of(frame):
    return tuple(np.array(frame[index]) for index in range(frame.format.num_planes))


def frames_of(node):
    # Not node.frames(), which on a busy machine can hang after its last frame.
    with ThreadPoolExecutor(vs.core.num_threads) as pool:
        return [planes_of(frame) for frame in pool.map(node.get_frame, range(len(node)))]


def luma_of(node):
    return np.stack([planes[0] for planes in frames_of(node)])
