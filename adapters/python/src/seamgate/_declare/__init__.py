"""The `declare` command. Nothing that an agent runs imports this: declarations change only as files."""

from .project import plan
from .tools import FRAMEWORKS, DeclareError, load_tools

__all__ = ["FRAMEWORKS", "DeclareError", "load_tools", "plan"]
