"""Settings for the whole process. The command line makes them; a Python program may."""

import ctypes
import gc
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune_process() -> None:
    """Make networks on a CPU as fast as they are under the command line. Call it before torch is imported.

    From then on the process keeps the memory that it frees.
    """
    # With the default, idle threads spin so long that sharing the cores with another program slows training many
    # times over.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # Importing torch and timm makes many lasting objects, which the collector would search again and again.
    gc.set_threshold(5000, 10, 100)
    if platform.libc_ver()[0] == "glibc":
        # It would hand each large tensor back to the kernel, which then has to fault it in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 1 << 30)
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_ARENA_MAX, 1)  # Another thread's own arena gives back all beyond 64 MB, whatever the thresholds.
