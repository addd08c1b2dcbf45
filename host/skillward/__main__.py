"""Where the `skillward` command begins. Most of a short run is importing, so this sees to that first."""

import gc
import os
import sys
from contextlib import suppress

from skillward import WORKER_ENTRY
from skillward_sandbox import spawning


def main() -> None:
    gc.set_threshold(50_000)  # all that is imported stays, so collecting meanwhile would find nothing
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
