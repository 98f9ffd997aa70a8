"""`python -m rhoflow`."""

import sys

from rhoflow.cli import main

sys.exit(main())
