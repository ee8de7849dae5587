"""Batched simulation: arrays in, arrays out."""
