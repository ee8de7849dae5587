"""Exact states of wide, shallow circuits, as a chain or a ring of small tensors.

This is a matrix product state that is written down from the gates, with nothing truncated.
"""
