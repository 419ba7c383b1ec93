"""The `tare` command of the Python package: hands the process over to the native program."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that
    os.execv(Path(__file__).parent / "bin/tare", ["tare", *sys.argv[1:]])


if __name__ == "__main__":
    main()
