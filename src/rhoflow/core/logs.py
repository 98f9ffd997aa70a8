"""The loggers that rhoflow writes to."""

import logging

READINGS = logging.getLogger("rhoflow.inputs")  # a line for each file, on how it was understood
