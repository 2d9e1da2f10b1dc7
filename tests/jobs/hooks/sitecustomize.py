"""Loaded by every process that a test starts. Keeps it on loopback, and kills it at a chosen moment.

DIE_AT is "EVENT SUFFIX COUNT": the process is killed just before it opens or renames its COUNT-th such file.
With DIE_ONCE, a path, only the first process to get that far does.
"""

import os
import signal
import sys

EVENT, SUFFIX, COUNT = os.environ.get("DIE_AT", "never - 0").split()
seen = 0


def hook(event, arguments):
    global seen
    if event in ("socket.bind", "socket.connect") and isinstance(arguments[1], tuple):
        if arguments[1][0] != "127.0.0.1":
            print(f"left loopback: {event} {arguments[1]}", file=sys.stderr, flush=True)
            os._exit(99)
    elif event == EVENT and str(arguments[0]).endswith(SUFFIX):
        seen += 1
        if seen == int(COUNT) and is_first():
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))


def is_first():
    try:
        os.mkdir(os.environ["DIE_ONCE"]) if "DIE_ONCE" in os.environ else None
    except FileExistsError:
        return False
    return True


sys.addaudithook(hook)
