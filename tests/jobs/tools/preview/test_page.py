"""The page in a real browser."""

import base64
import contextlib
import io
import shlex

import av
import numpy as np
import pytest

from tests.jobs.tools.measure.footage import noisy, shot, spliced, write
from tests.jobs.tools.preview.browser import CHROMIUM, Browser
from ungrain.cli import main

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")

NAME = '<b>"x"&.mkv'
FRAMES = (3, 12)


def rgb(data):
    with av.open(io.BytesIO(data)) as file:
        return next(file.decode()).to_ndarray(format="rgb24").astype(int)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    write(folder / NAME, spliced(*(noisy(shot(seed, 8, 96, 64), 7, seed=seed) for seed in (0, 1))))
    with contextlib.chdir(folder):
        assert main(["preview", NAME, "page.html", "--at", "3,12", "-A", "cpu", "--preset", "veryfast"]) == 0
    return folder


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with contextlib.closing(Browser(tmp_path_factory.mktemp("profile"))) as browser:
        yield browser


@pytest.fixture
def page(browser, folder):
    browser.open(folder / "page.html")
    yield browser
    assert browser.heard("Runtime.exceptionThrown") == browser.heard("Log.entryAdded") == []


def text(page, selector):
    return page.value(f"document.querySelector('{selector}').textContent")


def on_canvas(page):
    return rgb(base64.b64decode(page.value("document.querySelector('canvas').toDataURL()").partition(",")[2]))


def whole_frame(page):
    """What is drawn at a zoom of 100%, where the frame is in the middle."""
    page.value("document.getElementById('actual').click()")
    canvas = on_canvas(page)
    top, left = (canvas.shape[0] - 63) // 2, (canvas.shape[1] - 95) // 2
    return canvas[top : top + 64, left : left + 96]


def by_command(page, folder, number, *more):
    """One frame from the command that the page shows."""
    program, source, _, *flags = shlex.split(text(page, "#command"))
    assert (program, source) == ("ungrain", NAME)
    flags += ["--frames", f"{number}:{number + 1}", "--overwrite", *more]
    assert main([str(folder / source), str(folder / "one.png"), *flags]) == 0
    return rgb((folder / "one.png").read_bytes())


def split(page):
    return int(page.value("document.getElementById('split').getAttribute('aria-valuenow')"))


def test_the_page_loads_nothing_but_itself(page, folder):
    addresses = {event["request"]["url"] for event in page.heard("Network.requestWillBeSent")}
    assert {each for each in addresses if not each.startswith("data:")} == {(folder / "page.html").as_uri()}
    assert (
        page.value("[...document.querySelectorAll('svg')].map(each => each.querySelectorAll('polyline').length)")
        == [3] * 3
    )


def test_the_files_name_stays_text(page):
    assert text(page, "h1") == NAME
    assert page.value("document.title").startswith(NAME)
    assert page.value("document.querySelectorAll('h1 *, code *').length") == 0


def test_each_strength_and_frame_shows_what_its_command_gives(page, folder):
    seen = set()
    for keys, number in (("1", 3), ("2", 3), ("3", 3), ("n", 12), ("2p", 3)):
        page.press(*keys)
        shown = whole_frame(page)
        assert np.array_equal(shown[:, :48], by_command(page, folder, number, "--strength", "0")[:, :48])
        assert np.array_equal(shown[:, 48:], by_command(page, folder, number)[:, 48:])
        seen.add(shown.tobytes())
    assert len(seen) == 4


def test_the_removed_view_is_the_difference(page, folder):
    page.press("3", "r")
    difference = by_command(page, folder, 3, "--strength", "0") - by_command(page, folder, 3)
    gain = int(text(page, "#right").partition("\N{MULTIPLICATION SIGN}")[2])
    assert 20 < gain * difference.std() < 45
    assert np.array_equal(whole_frame(page), (128 + gain * difference).clip(0, 255))


def test_holding_b_shows_the_original(page, folder):
    page.key("b", "keyDown")
    assert np.array_equal(whole_frame(page), original := by_command(page, folder, 3, "--strength", "0"))
    page.key("b", "keyUp")
    assert not np.array_equal(whole_frame(page), original)


@pytest.mark.parametrize("ratio", [1, 2])
def test_zoom_reaches_single_unblurred_pixels_and_the_arrows_move_them(page, folder, ratio):
    page.open(folder / "page.html", 900, 600, ratio)
    original = by_command(page, folder, 3, "--strength", "0")
    page.press(*"+" * 6, *["ArrowLeft", "ArrowUp"] * 50)
    assert text(page, "#scale") == "6400%"
    canvas = on_canvas(page)
    for inside in (2, 62):
        assert np.array_equal(canvas[inside:256:64, inside:256:64], original[:4, :4])


def test_the_slider_follows_the_mouse_and_the_keys(page, folder):
    page.value("document.getElementById('actual').click()")
    box = page.value("document.getElementById('split').getBoundingClientRect().toJSON()")
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.drag((x, y), (x + 24, y))
    assert split(page) == pytest.approx(75, abs=1)
    page.press("Home", "ArrowRight", ".", ".", ",")
    assert split(page) == 10
    assert np.array_equal(whole_frame(page)[:, 10:], by_command(page, folder, 3)[:, 10:])


def test_tab_and_the_arrows_work_every_control(page):
    page.press("Tab", "ArrowRight")
    assert "--strength 1.4" in text(page, "#command")
    reached = []
    for _ in range(9):
        page.press("Tab")
        reached.append(page.value("(e => e.name || e.id || e.localName)(document.activeElement)"))
    assert reached == ["view", "out", "in", "actual", "fit", "canvas", "split", "frame", "copy"]


def test_a_narrow_window_needs_no_sideways_scrolling(page, folder):
    page.open(folder / "page.html", 360, 700)
    assert page.value("document.documentElement.scrollWidth <= document.documentElement.clientWidth")


def test_the_picture_comes_back_after_the_view_had_no_size(page):
    before = on_canvas(page)
    for width in ("0", ""):
        page.value(f"document.getElementById('stage').style.width = '{width}'")
        page.press("2")
    assert np.array_equal(on_canvas(page), before)
