"""Reads the tuned kernels in nvcc's output. `machine_code.py FILE...` lists their counts."""

import os
import re
import subprocess
import sys
from importlib import metadata
from typing import NamedTuple

_TUNED = re.compile(
    r"(ConvolveTiles|SumPieceTiles|AttendTiles)I(6__half|13__nv_bfloat16|f)Li(\d+)E(\w+?)EE"
)
_TYPES = {"6__half": "float16", "13__nv_bfloat16": "bfloat16", "f": "float32"}


class Kernel(NamedTuple):
    target: int
    family: str
    dtype: str
    width: int
    variant: int  # whether it is for tensor cores or, for attention, which pass it is
    registers: int
    local_bytes: int
    shared_bytes: int
    main_loop: list

    @property
    def for_tensor_cores(self):
        return self.family == "AttendTiles" or self.variant == 1

    @property
    def instructions_per_product(self):
        """Rare branches count too, but not the NOPs with which sm_120 waits for a product."""
        working = [each for each in self.main_loop if each.strip() != "NOP"]
        return len(working) / sum("HMMA" in each for each in working)


def _dump(*arguments):
    folders = [
        str(file.locate().parent)
        for tool in ("cuobjdump", "nvdisasm")
        for file in metadata.files(f"nvidia-cuda-{tool}")
        if file.name == tool
    ]
    environment = {**os.environ, "PATH": os.pathsep.join([*folders, os.environ["PATH"]])}
    return subprocess.check_output(["cuobjdump", *arguments], text=True, env=environment)


def _main_loop(code):
    """The shortest loop that has both a barrier and a product, if there is one."""
    lines = [(int(at, 16), text) for at, text in re.findall(r"/\*([0-9a-f]{4,})\*/ +(.*?);", code)]
    jumps = [(re.search(r"BRA.* 0x([0-9a-f]+)", text), at) for at, text in lines]
    loops = [[text for at, text in lines if int(to[1], 16) <= at <= end] for to, end in jumps if to]
    main = [loop for loop in loops if all(part in "".join(loop) for part in ("BAR.", "HMMA"))]
    return min(main, key=len, default=[])


def tuned_kernels(file):
    """For each target that the file has machine code for."""
    pattern = r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+) LOCAL:(\d+)"
    usage = {
        (int(listing.split()[0]), name): (int(registers), int(stack) + int(local), int(shared))
        for listing in _dump("-res-usage", file).split("arch = sm_")[1:]
        for name, registers, stack, shared, local in re.findall(pattern, listing)
        if _TUNED.search(name)
    }
    codes = {}
    names = ",".join(sorted({name for _, name in usage}))
    # The disassembler has dropped the older targets, on which we use no tensor cores.
    for target in {target for target, _ in usage if target >= 75}:
        listings = _dump("-sass", "-arch", f"sm_{target}", "-fun", names, file)
        for listing in listings.split("code for sm_")[1:]:
            for code in listing.split("Function : ")[1:]:
                codes[int(listing.split()[0]), code.split()[0]] = code
    kernels = []
    for (target, name), resources in usage.items():
        family, dtype, width, variant = _TUNED.search(name).groups()
        loop = _main_loop(codes[target, name]) if target >= 75 else []
        kernels.append(
            Kernel(target, family, _TYPES[dtype], int(width), int(variant[-1]), *resources, loop)
        )
    return sorted(kernels)


if __name__ == "__main__":
    print("target kernel type width variant registers spilled-bytes instructions-per-product")
    for kernel in (each for file in sys.argv[1:] for each in tuned_kernels(file)):
        print(*kernel[:7], f"{kernel.instructions_per_product:.1f}" if kernel.main_loop else "-")
