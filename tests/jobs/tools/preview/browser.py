"""Headless Chromium and Firefox behind one interface. Neither can resolve a host. Points are in CSS pixels."""

import base64
import contextlib
import itertools
import json
import os
import re
import shutil
import subprocess

from websockets.sync.client import connect


def _found(*names):
    return next(filter(None, map(shutil.which, names)), None)


# For each named key, Chromium's code and WebDriver's character.
_KEYS = {
    "Tab": (9, "\ue004"),
    "Control": (17, "\ue009"),
    "End": (35, "\ue010"),
    "Home": (36, "\ue011"),
    "ArrowLeft": (37, "\ue012"),
    "ArrowUp": (38, "\ue013"),
    "ArrowRight": (39, "\ue014"),
    "ArrowDown": (40, "\ue015"),
}


def _path(start, end, steps=6):
    return [[round(a + (b - a) * at / steps) for a, b in zip(start, end, strict=True)] for at in range(steps + 1)]


class _Browser:
    """Both protocols send numbered commands as JSON, and get answers among events."""

    def __init__(self):
        self._ids, self.events = itertools.count(1), []

    def call(self, method, **params):
        number = next(self._ids)
        self._send({"id": number, "method": method, "params": params})
        while (answer := self._next_event()).get("id") != number:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def _next_event(self):
        self.events.append(json.loads(self._receive()))
        return self.events[-1]

    def heard(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def press(self, *keys):
        for key, kind in itertools.product(keys, ("keyDown", "keyUp")):
            self.key(key, kind)

    def until(self, condition):
        """Wait for an expression to be true, and say whether it was within 20 seconds."""
        return self.value(
            f"""(async () => {{
                for (const end = Date.now() + 20000; Date.now() < end; await new Promise(requestAnimationFrame))
                    if ({condition}) return true;
            }})()"""
        )


class Chromium(_Browser):
    """Driven through its debugging pipe."""

    program = _found("chromium", "chromium-browser", "google-chrome")
    scrolls_by_touch = True
    _FLAGS = (
        "--headless",
        "--remote-debugging-pipe",
        "--disable-gpu",
        "--disable-quic",
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-smooth-scrolling",
        "--disable-sync",
        "--no-first-run",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    )

    def __init__(self, profile):
        super().__init__()
        flags = [*self._FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]  # root has none
        # Chromium reads commands from descriptor 3 and answers on 4.
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", self.program, *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._unread, self._session = b"", {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def close(self):
        self._session = {}
        self._send({"id": 0, "method": "Browser.close"})
        self._process.communicate(timeout=30)

    def _send(self, message):
        self._process.stdin.write(json.dumps(message | self._session).encode() + b"\0")
        self._process.stdin.flush()

    def _receive(self):
        while b"\0" not in self._unread:
            data = self._process.stdout.read1(1 << 20)
            assert data, "Chromium has exited"
            self._unread += data
        text, _, self._unread = self._unread.partition(b"\0")
        return text

    def open(self, path, width=1280, height=800, ratio=1):
        self.call(
            "Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=ratio, mobile=False
        )
        self.events.clear()
        self.call("Page.navigate", url=path.absolute().as_uri())
        while not self.heard("Page.loadEventFired"):
            self._next_event()
        self.value("scrollTo(0, 0)")

    def errors(self):
        return self.heard("Runtime.exceptionThrown") + self.heard("Log.entryAdded")

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def key(self, key, kind):
        text = {"text": key} if kind == "keyDown" and len(key) == 1 else {}
        self.call("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=_KEYS.get(key, [0])[0], **text)

    def _mouse(self, kind, point, **more):
        self.call("Input.dispatchMouseEvent", type=kind, x=point[0], y=point[1], **more)

    def click(self, point, times=1):
        for count, kind in itertools.product(range(1, times + 1), ("mousePressed", "mouseReleased")):
            self._mouse(kind, point, button="left", clickCount=count)

    def drag(self, start, end):
        for kind, point in (("mousePressed", start), ("mouseMoved", end), ("mouseReleased", end)):
            self._mouse(kind, point, button="left", buttons=1, clickCount=1)

    def wheel(self, point, distance, *, control=False):
        self._mouse("mouseWheel", point, deltaX=0, deltaY=distance, modifiers=2 * control)

    def touch(self, *strokes):
        """A finger for each pair of a start and an end."""
        for step, points in enumerate(zip(*itertools.starmap(_path, strokes), strict=True)):
            fingers = [{"id": at, "x": x, "y": y} for at, (x, y) in enumerate(points)]
            self.call("Input.dispatchTouchEvent", type="touchMove" if step else "touchStart", touchPoints=fingers)
        self.call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot", captureBeyondViewport=True)["data"])


class Firefox(_Browser):
    """Driven by WebDriver BiDi, on a loopback port of its own choice."""

    program = _found("firefox-esr", "firefox")
    scrolls_by_touch = False  # WebDriver's touches reach the page, but not the compositor that would scroll it
    _PREFERENCES = (
        ("network.dns.disabled", True),
        ("network.trr.mode", 5),
        ("network.proxy.type", 0),
        ("network.captive-portal-service.enabled", False),
        ("network.connectivity-service.enabled", False),
        ("general.smoothScroll", False),
        ("dom.ipc.processPrelaunch.enabled", False),
    )

    def __init__(self, profile):
        super().__init__()
        lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in self._PREFERENCES)
        (profile / "user.js").write_text("".join(lines))
        self._process = subprocess.Popen(
            [self.program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"],
            env=os.environ | {"HOME": str(profile), "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        port = next(found[1] for line in self._process.stderr if (found := re.search(r"ws://127.0.0.1:(\d+)", line)))
        self._stack = contextlib.ExitStack()
        address = f"ws://127.0.0.1:{port}/session"
        self._socket = self._stack.enter_context(connect(address, max_size=None, proxy=None, open_timeout=60))
        self.call("session.new", capabilities={})
        self.call("session.subscribe", events=["log.entryAdded"])
        self._context = self.call("browsingContext.create", type="tab")

    def close(self):
        self.call("browser.close")
        self._stack.close()
        self._process.communicate(timeout=60)

    def _send(self, message):
        self._socket.send(json.dumps(message))

    def _receive(self):
        return self._socket.recv()

    def open(self, path, width=1280, height=800, ratio=1):
        size = {"width": width, "height": height}
        self.call("browsingContext.setViewport", **self._context, viewport=size, devicePixelRatio=ratio)
        self.events.clear()
        self.call("browsingContext.navigate", **self._context, url=path.absolute().as_uri(), wait="complete")
        self.value("scrollTo(0, 0)")

    def errors(self):
        return self.heard("log.entryAdded")

    def value(self, expression):
        expression = f"Promise.resolve({expression}).then((value) => JSON.stringify(value ?? null))"
        answer = self.call("script.evaluate", expression=expression, target=self._context, awaitPromise=True)
        assert answer["type"] == "success", answer
        return json.loads(answer["result"]["value"])

    def _act(self, *sources):
        self.call("input.performActions", **self._context, actions=sources)

    def key(self, key, kind):
        self._act({"type": "key", "id": "keys", "actions": [{"type": kind, "value": _KEYS.get(key, (0, key))[1]}]})

    @staticmethod
    def _pointer(kind, points, times=1, number=0):
        first, *rest = ({"type": "pointerMove", "x": round(x), "y": round(y)} for x, y in points)
        actions = [first, *[{"type": "pointerDown", "button": 0}, *rest, {"type": "pointerUp", "button": 0}] * times]
        return {"type": "pointer", "id": f"{kind}{number}", "parameters": {"pointerType": kind}, "actions": actions}

    def click(self, point, times=1):
        self._act(self._pointer("mouse", [point], times))

    def drag(self, start, end):
        self._act(self._pointer("mouse", [start, end]))

    def wheel(self, point, distance, *, control=False):
        if control:
            self.key("Control", "keyDown")
        turn = {"type": "scroll", "x": round(point[0]), "y": round(point[1]), "deltaX": 0, "deltaY": distance}
        self._act({"type": "wheel", "id": "wheel", "actions": [turn]})
        if control:
            self.key("Control", "keyUp")

    def touch(self, *strokes):
        self._act(*(self._pointer("touch", _path(*stroke), number=at) for at, stroke in enumerate(strokes)))

    def screenshot(self):
        return base64.b64decode(
            self.call("browsingContext.captureScreenshot", **self._context, origin="document")["data"]
        )
