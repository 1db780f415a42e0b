"""Finds the shared libraries that were built with traindiff, from `libraries/`."""

import ctypes
import os
import sys


def load(package: str, name: str) -> ctypes.CDLL:
    # Not through __file__, which has links resolved: a build folder's demos are a link to the source's.
    share = os.path.dirname(os.path.dirname(os.path.abspath(sys.argv[0])))
    return ctypes.CDLL(os.path.join(share, "libraries", package, f"lib{name}.so"))
