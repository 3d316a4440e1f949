"""Turning the findings of an earlier solve into a start and a deflation for the next."""
