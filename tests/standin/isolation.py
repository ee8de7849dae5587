"""Keep a developer's own account, ledger and proxies out of the tests."""

import os
import site
import sys
from pathlib import Path

PRIVATE = ("QISKIT_IBM_", "QISKIT_FUNCTIONS_", "IAM_URL", "GLOBAL_SEARCH_", "GLOBAL_CATALOG_")


def is_private(variable):
    # A proxy on loopback would carry requests past the guard.
    return variable.startswith(PRIVATE) or variable.lower().endswith("_proxy")


def isolate(monkeypatch, home):
    # Installed packages and font caches stay where they are.
    monkeypatch.setenv("PYTHONUSERBASE", site.getuserbase())
    for variable, folder in (("XDG_CACHE_HOME", ".cache"), ("XDG_CONFIG_HOME", ".config")):
        monkeypatch.setenv(variable, os.environ.get(variable, str(Path.home() / folder)))
    for variable in filter(is_private, list(os.environ)):
        monkeypatch.delenv(variable)
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    monkeypatch.setenv("QKFAIL_LEDGER", str(home / "ledger.sqlite"))
    _follow_home(monkeypatch)


def restore_account(monkeypatch, original):
    """Undo `isolate`, all but the ledger, given the environment from before it."""
    monkeypatch.delenv("NO_PROXY")
    for variable, value in original.items():
        if is_private(variable) or variable in ("HOME", "USERPROFILE"):
            monkeypatch.setenv(variable, value)
    _follow_home(monkeypatch)


def account_file(home):
    return Path(home) / ".qiskit" / "qiskit-ibm.json"


def _follow_home(monkeypatch):
    """The client fixes the place of its account file when it is imported."""
    if module := sys.modules.get("qiskit_ibm_runtime.accounts.management"):
        path = str(account_file(Path.home()))
        monkeypatch.setattr(module, "_DEFAULT_ACCOUNT_CONFIG_JSON_FILE", path)
