"""One line on stderr that is redrawn with a carriage return, which terminals and notebooks both understand."""

import sys
import time

BAR = 30
SECONDS_BETWEEN_DRAWS = 0.1  # a notebook throttles output that comes faster


def in_notebook() -> bool:
    return "ipykernel" in sys.modules


class ProgressLine:
    def __init__(self, shown: bool) -> None:
        self.shown = shown
        self.width = 0
        self.due = 0.0

    def __call__(self, stage: str, done: int, total: int) -> None:
        """A total of 0 is unknown."""
        if self.shown and time.monotonic() >= self.due:
            self.due = time.monotonic() + SECONDS_BETWEEN_DRAWS
            count = f"[{'#' * (BAR * done // total):<{BAR}}] {done}/{total}" if total else done
            self.draw(f"{stage:<22} {count}")

    def draw(self, line: str) -> None:
        print(f"{line:<{self.width}}", end="\r", file=sys.stderr, flush=True)
        self.width = len(line)

    def __enter__(self) -> "ProgressLine":
        return self

    def __exit__(self, *_: object) -> None:
        if self.width:
            self.draw("")
