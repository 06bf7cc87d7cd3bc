"""Reading a compiled GPU kernel's machine code, with the tools that Triton ships."""

import collections
import re
import subprocess

import triton

TENSOR_CORE = re.compile(r"[HI]MMA|[HI]GMMA|UTC[HI]MMA")
SPILL = re.compile(r"LDL|STL")


def _dump(compiled, option):
    cubin = compiled.metadata_group[f"{compiled.metadata.name}.cubin"]
    command = [triton.knobs.nvidia.cuobjdump.path, option, cubin]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def registers(compiled):
    return int(re.search(r"REG:(\d+)", _dump(compiled, "-res-usage"))[1])


def instructions(compiled):
    """Return (address, operation, operands) for each instruction."""
    line = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\w+\s+)?([A-Z0-9_]+)([^;]*);")
    return [(int(at, 16), name, rest) for at, name, rest in line.findall(_dump(compiled, "-sass"))]


def loops(code):
    """Return the count of each operation in each loop, shortest loop first."""
    found = []
    for end, name, operands in code:
        target = re.search(r"0x([0-9a-f]+)\s*$", operands)
        if name == "BRA" and target and (start := int(target[1], 16)) < end:
            found.append(collections.Counter(op for at, op, _ in code if start <= at <= end))
    return sorted(found, key=lambda loop: loop.total())
