"""`ungrain demo`."""

import contextlib
from dataclasses import replace
from pathlib import Path

from ungrain._device_spec import DeviceSpec
from ungrain._positions import Position
from ungrain.cli.flags import Overwrite, Quiet
from ungrain.cli.progress import Display
from ungrain.filters.options import Options
from ungrain.jobs.spec import Job, Listener
from ungrain.jobs.workers.startup import PendingBackend

NOISY, DENOISED, COMPARISON = Path("demo-noisy.y4m"), Path("demo-denoised.y4m"), Path("demo-compare.mp4")
PAGE = Path("demo-preview.html")
_OWN_TAG = "XUNGRAIN=demo"


def _is_earlier_demo() -> bool:
    """Whether the files under the demo's names are its own, which it may replace."""
    try:
        with NOISY.open("rb") as noisy, DENOISED.open("rb") as denoised:
            return all(_OWN_TAG.encode() in file.readline(200) for file in (noisy, denoised))
    except OSError:
        return False


def command(*, choice: DeviceSpec, overwrite: Overwrite = False, quiet: Quiet = False) -> None:
    """Make a short moving scene with grain, denoise it, and print the PSNR before and after.

    The clip, the result, a video of both side by side and a preview page are left in the current folder.
    """

    backend = PendingBackend(choice)

    # For start-up time: the device opens while these load.
    import numpy as np

    from ungrain.jobs.output import AtomicOutput, check_targets
    from ungrain.jobs.run import run_job
    from ungrain.jobs.tools import demo
    from ungrain.jobs.tools.preview.making import Preview, write_preview
    from ungrain.video.containers.sink import ContainerSink
    from ungrain.video.formats.y4m import Y4mSink
    from ungrain.video.opening import open_source
    from ungrain.video.options import EncoderOptions

    overwrite = overwrite or _is_earlier_demo()
    check_targets([NOISY, DENOISED, COMPARISON, PAGE], [], overwrite=overwrite)
    clean = list(demo.clean_frames())
    noisy = list(demo.add_grain(clean))
    with AtomicOutput(NOISY, overwrite=overwrite) as output, Display(choice, quiet=quiet) as display:
        info = replace(demo.INFO, y4m_tags=(_OWN_TAG,))
        with contextlib.closing(Y4mSink(output.path, str(NOISY), info, display.warn)) as sink:
            for frame in noisy:
                sink.write(frame)
            sink.finish()
        result = run_job(Job(output.path, DENOISED, Options(), overwrite=overwrite), backend.result, display)
        output.commit()
    display.close_with(result)

    with open_source(DENOISED) as source:
        denoised = list(source.frames())
    wide = replace(info, layout=replace(info.layout, width=2 * info.layout.width))
    with AtomicOutput(COMPARISON, overwrite=overwrite) as output:
        pair = ContainerSink(output.path, str(COMPARISON), "mp4", None, wide, EncoderOptions(), display.warn)
        with contextlib.closing(pair):
            for left, right in zip(noisy, denoised, strict=True):
                pair.write(left._replace(planes=tuple(map(np.hstack, zip(left.planes, right.planes, strict=True)))))
            pair.finish()
        output.commit()

    middle = Position.parse(str(len(noisy) // 2))
    write_preview(Preview(NOISY, PAGE, at=[middle], overwrite=overwrite), backend.result, Listener())

    for label, path, frames in (("before", NOISY, noisy), ("after", DENOISED, denoised)):
        score = demo.psnr((frame.planes for frame in frames), (frame.planes for frame in clean))
        print(f"PSNR {label + ':':7} {score:.2f} dB  {path}")
    print(f"Side by side: {COMPARISON}")
    print(f"To explore in a browser: {PAGE}")
