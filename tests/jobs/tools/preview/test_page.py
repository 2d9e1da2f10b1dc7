"""The page in real browsers."""

import base64
import contextlib
import functools
import io
import shlex

import av
import numpy as np
import pytest

from tests.jobs.tools.measure.footage import noisy, shot, spliced, write
from tests.jobs.tools.preview.browser import Chromium, Firefox
from ungrain.cli import main

QUICK = ["-A", "cpu", "--preset", "veryfast"]
NAME = '<b>"x"&.mkv'


def rgb(data):
    with av.open(io.BytesIO(data)) as file:
        return next(file.decode()).to_ndarray(format="rgb24").astype(int)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    planes = spliced(*(noisy(shot(seed, 8, 96, 64), 7, seed=seed) for seed in (0, 1)))
    planes[0][3, 30:34, 70:74] = 255  # a speck
    write(folder / NAME, planes)
    with contextlib.chdir(folder):
        assert main(["preview", NAME, "page.html", "--at", "3,12", *QUICK]) == 0
    return folder


@pytest.fixture(scope="module")
def larger(folder):
    """A page of a still of 640x360."""
    write(folder / "larger.y4m", noisy(shot(0, 1, 640, 360), 7))
    assert main(["preview", str(folder / "larger.y4m"), str(folder / "larger.html"), *QUICK]) == 0
    return folder / "larger.html"


@pytest.fixture(scope="module", params=[pytest.param(Chromium, marks=pytest.mark.posix), Firefox])
def browser(request, tmp_path_factory):
    if not request.param.program:
        pytest.skip(f"needs {request.param.__name__}")
    with contextlib.closing(request.param(tmp_path_factory.mktemp("profile"))) as browser:
        yield browser


@pytest.fixture
def page(browser, folder):
    browser.open(folder / "page.html", 900, 640)
    yield browser
    assert browser.errors() == []


def box(page, selector):
    return page.value(f"document.querySelector('{selector}').getBoundingClientRect().toJSON()")


def centre(page, selector, dx=0, dy=0):
    found = box(page, selector)
    return found["x"] + found["width"] / 2 + dx, found["y"] + found["height"] / 2 + dy


def is_shown(page, selector):
    return page.value(f"getComputedStyle(document.querySelector('{selector}')).visibility") == "visible"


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


def by_command(page, folder, number):
    """One frame from the command that the page shows."""
    program, source, _, *flags = shlex.split(text(page, "#command"))
    assert (program, source) == ("ungrain", str(folder / NAME))
    return frame_from(folder, *flags, "--frames", f"{number}:{number + 1}")


def original_of(folder, number):
    return frame_from(folder, *QUICK, "--strength", "0", "--frames", f"{number}:{number + 1}")


@functools.cache
def frame_from(folder, *flags):
    assert main([str(folder / NAME), str(folder / "one.png"), "--overwrite", *flags]) == 0
    return rgb((folder / "one.png").read_bytes())


def split(page):
    return int(page.value("document.getElementById('split').getAttribute('aria-valuenow')"))


@pytest.mark.parametrize("browser", [Chromium], indirect=True)
def test_the_page_loads_nothing_but_itself(page, folder):
    addresses = {event["request"]["url"] for event in page.heard("Network.requestWillBeSent")}
    assert {each for each in addresses if not each.startswith("data:")} == {(folder / "page.html").as_uri()}


def test_the_files_name_stays_text(page):
    assert text(page, "h1") == NAME
    assert page.value("document.title").startswith(NAME)
    assert page.value("document.querySelectorAll('h1 *, code *').length") == 0


def test_each_variant_and_frame_shows_what_its_command_gives(page, folder):
    seen = set()
    for keys, number in (*((key, 3) for key in "12345678"), ("n", 12), ("2p", 3)):
        page.press(*keys)
        shown = whole_frame(page)
        assert np.array_equal(shown[:, :48], original_of(folder, number)[:, :48])
        assert np.array_equal(shown[:, 48:], by_command(page, folder, number)[:, 48:])
        seen.add(shown.tobytes())
    assert len(seen) >= 8


def test_the_dirt_view_rings_the_speck_and_leaves_the_rest_as_it_was(page, folder):
    page.press("l", "d")
    shown, original = whole_frame(page), original_of(folder, 3)
    rings = (shown == (255, 40, 200)).all(2)
    assert all(side.any() for side in (rings[20:30, 72], rings[34:44, 72], rings[32, 60:70], rings[32, 74:84]))
    assert (shown == original).mean() > 0.9
    assert text(page, "#right").startswith("Dirt: 0.")


def test_the_settings_give_what_the_command_gives(page, folder):
    page.press("4")
    expected = by_command(page, folder, 3)
    page.click(centre(page, "#run label:nth-child(2)"))
    (folder / "look.toml").write_text(text(page, "#command"))
    assert np.array_equal(
        frame_from(folder, "--settings", str(folder / "look.toml"), "--frames", "3:4", "-A", "cpu"), expected
    )


def test_the_removed_view_is_the_difference(page, folder):
    page.press("3", "r")
    difference = original_of(folder, 3) - by_command(page, folder, 3)
    gain = int(text(page, "#right").partition("\N{MULTIPLICATION SIGN}")[2])
    assert 20 < gain * difference.std() < 45
    assert np.array_equal(whole_frame(page), (128 + gain * difference).clip(0, 255))


def test_holding_b_shows_the_original(page, folder):
    page.key("b", "keyDown")
    assert np.array_equal(whole_frame(page), original := original_of(folder, 3))
    page.key("b", "keyUp")
    assert not np.array_equal(whole_frame(page), original)


@pytest.mark.parametrize("ratio", [1, 2])
def test_zoom_reaches_single_unblurred_pixels_and_the_arrows_move_them(page, folder, ratio):
    page.open(folder / "page.html", 900, 600, ratio)
    original = original_of(folder, 3)
    page.press(*"+" * 6, "ArrowLeft", "ArrowUp")
    assert text(page, "#scale") == "6400%"
    canvas = on_canvas(page)
    top, left = (round(size * 5 / 8) for size in canvas.shape[:2])  # where the centre of the picture has gone
    for inside in (3, 61):
        assert np.array_equal(
            canvas[top - 64 + inside :: 64, left - 320 + inside :: 64][:2, :2], original[31:33, 43:45]
        )


def test_the_slider_follows_the_mouse_and_the_keys(page, folder):
    page.value("document.getElementById('actual').click()")
    page.drag(centre(page, "#split", 5), centre(page, "#split", 29))
    assert split(page) == pytest.approx(75, abs=1)
    page.value("document.getElementById('split').focus()")
    page.press("Home", "ArrowRight", ".", ".", ",")
    assert split(page) == 10
    assert np.array_equal(whole_frame(page)[:, 10:], by_command(page, folder, 3)[:, 10:])


def test_tab_and_the_arrows_work_every_control(page):
    page.value("document.querySelector(':checked').focus()")
    page.press("ArrowRight")
    assert "--strength 1.4" in text(page, "#command")
    reached = []
    for _ in range(11):
        page.press("Tab")
        reached.append(page.value("(e => e.name || e.id || e.localName)(document.activeElement)"))
    assert reached == ["view", "play", "out", "in", "actual", "fit", "canvas", "split", "frame", "form", "copy"]


def test_zooming_out_stops_at_the_smallest_size(page, larger):
    for width, expected in ((1920, ["200%", "100%", "100%", "100%"]), (344, ["50%"] * 4)):
        page.open(larger, width, 1080)
        page.value("document.documentElement.style.overflow = 'hidden'")  # no scroll bar
        scales = []
        for key in "0---":
            page.press(key)
            scales.append(text(page, "#scale"))
        assert scales == expected


def test_the_arrows_still_pan_after_a_click_on_a_strength(page):
    page.press("+", "+")
    page.click(centre(page, "#variants label:nth-child(3)"))
    before = on_canvas(page)
    page.press("ArrowRight")
    assert "--strength 1.4" in text(page, "#command")
    step, after = round(before.shape[1] / 8), on_canvas(page)
    assert any(np.array_equal(after[:, :100], before[:, x : x + 100]) for x in (step - 1, step, step + 1))


def test_the_wheel_scrolls_over_the_picture_and_zooms_only_with_control(page):
    scale, over_picture = text(page, "#scale"), centre(page, "canvas", 60, -50)
    page.value("scrollTo(0, 120)")
    for _ in range(4):
        page.wheel(over_picture, -100)
    assert page.until("scrollY === 0")
    assert text(page, "#scale") == scale
    page.wheel(over_picture, -100, control=True)
    assert page.until(f"parseInt(document.getElementById('scale').textContent) > {scale[:-1]}")


def test_a_tag_goes_with_its_picture(page):
    assert (is_shown(page, "#left"), is_shown(page, "#right")) == (True, True)
    for x, expected in ((1, (0, False, True)), (880, (100, True, False))):
        page.drag(centre(page, "#split"), (x, centre(page, "#split")[1]))
        assert (split(page), is_shown(page, "#left"), is_shown(page, "#right")) == expected


def test_the_slider_stays_on_a_double_click_and_in_the_removed_view(page):
    scale = text(page, "#scale")
    page.click(centre(page, "canvas", 70), times=2)
    assert (split(page), text(page, "#scale") == scale) == (50, False)
    page.press("0", "r")
    page.drag(centre(page, "canvas", 40), centre(page, "canvas", 90))
    assert split(page) == 50


@pytest.mark.parametrize("dx", [0, 60], ids=["on the slider", "beside it"])
def test_a_swipe_up_scrolls(page, dx):
    page.touch((centre(page, "canvas", dx, 60), centre(page, "canvas", dx + 8, -60)))
    assert not page.scrolls_by_touch or page.until("scrollY > 30")
    assert (
        page.value("[...document.querySelectorAll('canvas, #split')].map(e => getComputedStyle(e).touchAction)")
        == ["pan-y"] * 2
    )
    assert split(page) == 50


@pytest.mark.parametrize(("dx", "dy"), [(30, 0), (0, 30)], ids=["level", "upright"])
def test_a_pinch_zooms_and_a_swipe_sideways_slides(page, dx, dy):
    scale = int(text(page, "#scale")[:-1])
    page.touch(*([centre(page, "canvas", 40 + k * dx, k * dy) for k in (way, 2 * way)] for way in (-1, 1)))
    assert (int(text(page, "#scale")[:-1]), split(page)) == (2 * scale, 50)
    page.press("0")
    page.touch((centre(page, "canvas", 40), centre(page, "canvas", 100)))
    assert split(page) > 60


@pytest.mark.parametrize("width", [320, 660, 980])
def test_plots_and_the_command_are_legible_in_a_narrow_window(page, folder, width):
    page.open(folder / "page.html", width, 700)
    assert page.value("document.documentElement.scrollWidth <= document.documentElement.clientWidth")
    sizes = "[...document.querySelectorAll('text')].map(e => parseFloat(getComputedStyle(e).fontSize) * e.getCTM().a)"
    assert min(page.value(sizes)) >= 12
    assert box(page, "#command")["width"] > 0.8 * width


def test_the_loop_plays_every_frame_before_and_after_in_step(page, folder):
    whole_frame(page)
    drawn = page.value(
        """new Promise((resolve) => {
            const [canvas, seen] = [document.querySelector("canvas"), []];
            const crop = Object.assign(document.createElement("canvas"), { width: 96, height: 64 });
            new MutationObserver(() => {
                crop.getContext("2d").drawImage(canvas, -((canvas.width - 95) >> 1), -((canvas.height - 63) >> 1));
                if (crop.toDataURL() !== seen.at(-1)) seen.push(crop.toDataURL());
                if (seen.length > 9) resolve(seen);
            }).observe(document.getElementById("scale"), { childList: true });
            document.getElementById("play").click();
        })"""
    )
    assert drawn[9] == drawn[0]
    for number in (0, 3, 8):
        shown = rgb(base64.b64decode(drawn[number].partition(",")[2]))
        assert (shown - original_of(folder, number))[:, :48].std() < 4.5
        assert (shown - by_command(page, folder, number))[:, 48:].std() < 2.5
    page.press("l")
    assert np.array_equal(whole_frame(page)[:, 48:], by_command(page, folder, 3)[:, 48:])


def test_the_page_explains_itself(page, larger):
    page.press("r")
    assert all(words in text(page, "#note") for words in ("Gray means unchanged", "lost detail"))
    plots = text(page, "section")
    assert all(word in plots for word in ("Moderate, fine noise", "Brightness", "Colour", "coarse", "Over time"))
    widths = "[...document.querySelectorAll('figure:first-child polyline')].map(e => getComputedStyle(e).strokeWidth)"
    first, second, third = (float(each.removesuffix("px")) for each in page.value(widths))
    assert first - 2 >= second >= third + 2  # so each shows beside those drawn over it
    page.open(larger)
    assert "Over time" not in text(page, "section")
    assert page.value("document.getElementById('play').disabled")


def test_the_picture_comes_back_after_the_view_had_no_size(page):
    before = on_canvas(page)
    for width in ("0", ""):
        page.value(f"document.getElementById('stage').style.width = '{width}'")
        page.press("2")
    assert np.array_equal(on_canvas(page), before)
