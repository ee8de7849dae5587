"""Python runs this file at start-up when its folder is on PYTHONPATH."""

import importlib.util
import sys
from pathlib import Path

spec = importlib.util.spec_from_file_location("guard", Path(__file__).parents[1] / "guard.py")
guard = importlib.util.module_from_spec(spec)
spec.loader.exec_module(guard)
sys.modules["standin.guard"] = guard  # a test worker must use this copy, and not a second one
guard.install()
