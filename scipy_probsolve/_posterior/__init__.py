"""From the record of a solve to beliefs, error sizes, bounds and files."""

from .posterior import Posterior

__all__ = ["Posterior"]
