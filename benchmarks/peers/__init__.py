"""Scripts that run in the peers' own environments. None imports rcf_jax."""
