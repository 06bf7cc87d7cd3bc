"""`python -m tests.standin MODULE [ARGUMENTS]` runs a module on one simulated card."""

import runpy
import sys

from tests.standin.modules import installed

del sys.argv[0]
with installed(n_cards=1):
    runpy.run_module(sys.argv[0], run_name="__main__")
