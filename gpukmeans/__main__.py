import sys

from gpukmeans.cli.main import main

sys.exit(main())
