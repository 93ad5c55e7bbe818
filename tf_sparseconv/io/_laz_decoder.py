"""A program that writes the point records of the LAZ file on its input to its output.

It runs apart from the package, because damaged bytes can make lazrs abort its process.
"""

import contextlib
import importlib
import resource
import sys
from types import ModuleType

BAD_INPUT, MORE_POINTS = 3, 4  # exit statuses

_BATCH_BYTES = 1 << 24
_LARGEST_PARALLEL_CHUNK = 1_000_000  # the parallel decoder holds whole chunks in memory
_CHUNKED, _LAYERED = 2, 3  # kinds of compressor, the second for the point formats from 6 on
_SLACK = 8  # the bytes at a chunk's end that a decoder may not need


def has_more_points(lazrs: ModuleType, description: bytes, start: int, count: int) -> bool:
    """Only the header counts the points, so this asks whether that count uses up the chunks."""
    source, vlr = sys.stdin.buffer, lazrs.LazVlr(description)
    if description[0] not in (_CHUNKED, _LAYERED):
        return False
    source.seek(start)
    try:
        chunks = lazrs.read_chunk_table(source, vlr)
    except lazrs.LazrsError:  # old files lack it
        return False
    if vlr.uses_variable_size_chunks():
        return sum(points for points, _ in chunks) > count
    full, last = divmod(count - 1, vlr.chunk_size())
    sizes = [size for _, size in chunks]
    if len(sizes) <= full or last >= _LARGEST_PARALLEL_CHUNK:
        return False
    source.seek(start + 8 + sum(sizes[:full]))
    chunk, point_size = source.read(sizes[full]), vlr.item_size()
    # A later chunk starts with a raw point, unless it is an empty one.
    if len(sizes) > full + 1 and any(source.read(min(sizes[full + 1], point_size))[_SLACK:]):
        return True
    if description[0] == _LAYERED:  # a count follows the first point
        return int.from_bytes(chunk[point_size : point_size + 4], "little") > last + 1
    short, records = chunk[:-_SLACK], bytearray((last + 1) * point_size)
    try:
        lazrs.decompress_points_with_chunk_table(
            short, description, records, [(last + 1, len(short))]
        )
    except lazrs.LazrsError:
        return False
    return True


def decode(lazrs: ModuleType, description: bytes, start: int, count: int) -> None:
    source, vlr = sys.stdin.buffer, lazrs.LazVlr(description)
    decoder = None
    if vlr.uses_variable_size_chunks() or vlr.chunk_size() <= _LARGEST_PARALLEL_CHUNK:
        with contextlib.suppress(lazrs.LazrsError):  # old files lack the table of chunks it needs
            source.seek(start)
            decoder = lazrs.ParLasZipDecompressor(source, description)
    if decoder is None:
        source.seek(start)
        decoder = lazrs.LasZipDecompressor(source, description)
    size = vlr.item_size()
    batch = _BATCH_BYTES // size
    for done in range(0, count, batch):
        records = bytearray(min(batch, count - done) * size)
        decoder.decompress_many(records)
        sys.stdout.buffer.write(records)
    sys.stdout.buffer.flush()


def main(library_folder: str, description: str, start: str, count: str) -> int:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.path.append(library_folder)
    lazrs = importlib.import_module("lazrs")
    try:
        arguments = lazrs, bytes.fromhex(description), int(start), int(count)
        if has_more_points(*arguments):
            return MORE_POINTS
        decode(*arguments)
    except BaseException as error:  # a panic is no Exception
        print(f"\n{error}", file=sys.stderr)
        return BAD_INPUT
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
