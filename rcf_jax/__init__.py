"""Robust collaborative filtering on JAX."""
