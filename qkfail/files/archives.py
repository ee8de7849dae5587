"""Read zip archives without trusting the sizes that they claim."""

import zlib
from collections.abc import Sequence
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from qkfail.errors import InputError, TooLargeError
from qkfail.memory import require_memory

# What zipfile raises for a damaged, encrypted or exotic archive.
DAMAGE = (BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeDecodeError)
_MOST_COMPRESSION = 100  # tables of numbers shrink about 3 to 10 times
_HARMLESS_BYTES = 2**24
_MEMORY_PER_BYTE = 5


def require_unpackable(members: Sequence[ZipInfo], archive_size: int, remedy: str) -> None:
    size = sum(member.file_size for member in members)
    if size > max(_HARMLESS_BYTES, _MOST_COMPRESSION * archive_size):
        raise TooLargeError(
            f"it would unpack to {size / 1e6:,.0f} MB, over {_MOST_COMPRESSION} times its size, as "
            f"a zip bomb does: {remedy}"
        )
    require_memory(_MEMORY_PER_BYTE * size, "unpacking it", "use less data")


def unpack(archive: ZipFile, member: ZipInfo) -> bytes:
    # Only these two stop at the size asked for.
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise InputError(f"{member.filename} is compressed in an unusual way: unpack it yourself")
    with archive.open(member) as stream:
        return stream.read(member.file_size + 1)
