"""Users' tables in, and files out."""

from qkfail.files.atomic import write_atomically

__all__ = ["write_atomically"]
