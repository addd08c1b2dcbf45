"""Where the `skillward` command begins. Most of a short run is importing, so this sees to that first."""

import gc
import os
import sys
from contextlib import suppress

from skillward import WORKER_ENTRY
from skillward_sandbox import spawning


def main() -> None:
    # All that is imported stays, so collecting meanwhile would find nothing. These two end before they need to collect.
    gc.set_threshold(500_000 if {"call", "list"} & {*sys.argv} else 50_000)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # it would search every installed package for them
    if sys.platform == "linux" and "call" in sys.argv:
        with suppress(OSError):  # the host will meet it again, and say why
            spawning.spawn_ahead(WORKER_ENTRY)
    try:
        from skillward.cli import main

        main(prog_name="skillward")
    finally:
        spawning.stop_unused()
        gc.freeze()


if __name__ == "__main__":
    main()
