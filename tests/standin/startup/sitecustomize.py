"""Python runs this file at start-up when its folder is on PYTHONPATH."""

import importlib.util
from pathlib import Path

spec = importlib.util.spec_from_file_location("guard", Path(__file__).parents[1] / "guard.py")
guard = importlib.util.module_from_spec(spec)
spec.loader.exec_module(guard)
guard.install()
