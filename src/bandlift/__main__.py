"""The ``bandlift`` program, which ``python -m bandlift`` also runs."""

import gc
import io
import signal
import sys
from typing import NoReturn


def run() -> None:
    """Run the command line in a process of its own."""
    interrupts = []

    def interrupt(number: int, frame: object) -> NoReturn:
        interrupts.append(number)
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)
    # On Windows, redirected output is in a code page that lacks most letters. Python already
    # escapes those on standard error.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Importing Numba makes many lasting objects. Sweeping them, again and again as they come
    # and once more at exit, would take much of a short command's time.
    gc.set_threshold(50_000)
    try:
        from bandlift.cli import main

        main(prog_name="bandlift")
    finally:
        gc.freeze()
        # Compiled libraries can turn Ctrl-C into an error of their own, so go by the signal.
        if interrupts:
            sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    run()
