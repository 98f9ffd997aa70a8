"""follow a case's steady states along the parameter in its [branch], and draw their diagram"""

from rhoflow.cli.steady import add_arguments, execute

__all__ = ["add_arguments", "execute"]
