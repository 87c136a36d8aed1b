"""Files, ids, public sets, the generator and splits. Host only: nothing here imports JAX."""
