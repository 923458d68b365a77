"""Every case of the two lectures: the lecture's value, the closed form and MCMC side by side."""

from .outcome import Lectures
from .run import work_through

__all__ = ["Lectures", "work_through"]
