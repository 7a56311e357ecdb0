"""Importing this makes the checkout's folders `capsteer.X`, on a host where capsteer is not installed."""

import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

if not find_spec("capsteer"):
    sys.modules["capsteer"] = ModuleType("capsteer")
    sys.modules["capsteer"].__path__ = [str(Path(__file__).parents[2])]
