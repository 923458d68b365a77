"""The cases of the two lectures, worked through the public names.

It may import everything but `commands` and `cli`.
"""

from conjugauge.lectures.outcome import Lectures
from conjugauge.lectures.run import work_through

__all__ = ["Lectures", "work_through"]
