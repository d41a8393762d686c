"""Cuts the shipped slice from the full Fashion-MNIST files: cut_slice.py FULL_FOLDER."""

import gzip
import math
import struct
import sys
from pathlib import Path

SAMPLES = {"train": 5000, "t10k": 1000}


def first_samples(idx: bytes, count: int) -> bytes:
    rank = idx[3]
    _, *shape = struct.unpack(f">{rank}I", idx[4 : 4 + 4 * rank])
    end = 4 + 4 * rank + count * math.prod(shape)
    return idx[:4] + struct.pack(">I", count) + idx[8:end]


def main(full: Path) -> None:
    for split, count in SAMPLES.items():
        for name in (f"{split}-images-idx3-ubyte.gz", f"{split}-labels-idx1-ubyte.gz"):
            cut = first_samples(gzip.decompress((full / name).read_bytes()), count)
            (Path(__file__).parent / "data" / name).write_bytes(gzip.compress(cut, mtime=0))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
