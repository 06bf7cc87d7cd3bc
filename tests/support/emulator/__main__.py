"""`python -m tests.support.emulator MODULE [ARGUMENTS]` runs a module on two emulated cards."""

import argparse
import runpy
import sys

from tests.support.emulator import install, machine
from tests.support.emulator.state import CARDS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--capability", type=int, choices=CARDS, default=90)
parser.add_argument("command", nargs=argparse.REMAINDER)
options = parser.parse_args()

install(options.capability)
sys.argv = options.command
try:
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
finally:
    if machine.faults:  # the product may have caught them
        sys.exit("\n".join(machine.faults))
