"""Sieve: three ways of scoring a history, all fed by how far each of its rows can be trusted."""

from rcf_jax.methods.sieve.method import Sieve

__all__ = ["Sieve"]
