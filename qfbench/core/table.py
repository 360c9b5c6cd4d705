"""The public import path of `qfbench.task.table`, which users' adapters are written against."""

from qfbench.task.table import *  # noqa: F403
from qfbench.task.table import MISSING

GAP = MISSING  # its first public name
