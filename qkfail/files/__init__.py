"""Users' tables in, and files out."""

from qkfail.files.atomic import write_atomically
from qkfail.files.labels import positive_class
from qkfail.files.tables import LabelledTable, read_labelled_table, read_points

__all__ = [
    "LabelledTable",
    "positive_class",
    "read_labelled_table",
    "read_points",
    "write_atomically",
]
