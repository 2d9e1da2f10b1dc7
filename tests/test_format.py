import numpy as np
import pytest

from ungrain import denoise_file
from ungrain.video.opening import open_source


@pytest.mark.filterwarnings("ignore::ungrain.UngrainWarning")
@pytest.mark.parametrize(("target", "depth"), [("out.y4m", None), ("out.y4m", 16), ("out.y4m", 10), ("out.mkv", 10)])
def test_black_and_white_in_float_are_black_and_white_by_the_outputs_own_tag(tmp_path, target, depth):
    planes = np.zeros((3, 16, 16), np.float32)
    planes[0, 8:] = 1
    planes.tofile(tmp_path / "in.yuv")
    keywords = {"raw": "16x16:yuv444pf32le:24", "strength": 0, "accelerators": "cpu", "lossless": True}
    denoise_file(tmp_path / "in.yuv", tmp_path / target, depth=depth, **keywords)
    with open_source(tmp_path / target) as source:
        layout, (frame,) = source.info.layout, source.frames()
    levels = [0, 2**layout.bits - 1] if layout.full_range else [16 << (layout.bits - 8), 235 << (layout.bits - 8)]
    assert np.unique(frame.planes[0]).tolist() == levels
