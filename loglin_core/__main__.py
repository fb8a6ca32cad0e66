"""Makes `python -m loglin_core` the `loglin` command."""

import sys

from loglin_core.cli import main

sys.exit(main())
