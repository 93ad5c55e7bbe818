"""A program that writes the point records of the LAZ file on its input to its output.

It runs apart from the package, because damaged bytes can make lazrs abort its process.
"""

import contextlib
import importlib
import resource
import sys
from types import ModuleType

BAD_INPUT = 3  # the exit status

_BATCH_BYTES = 1 << 24
_LARGEST_PARALLEL_CHUNK = 1_000_000  # the parallel decoder holds whole chunks in memory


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
        decode(lazrs, bytes.fromhex(description), int(start), int(count))
    except BaseException as error:  # a panic is no Exception
        print(f"\n{error}", file=sys.stderr)
        return BAD_INPUT
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
