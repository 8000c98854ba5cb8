"""Keep a pool's workers from outliving the process that they work for."""

import os
import threading
import time


def leave_with(parent: int) -> None:
    """A pool's initializer. A parent that is killed cannot stop its workers itself."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
