"""One short file per published method. Importing this package registers them all."""

from rcf_jax.methods import ease, ials, knn, multvae, popular

__all__ = ["ease", "ials", "knn", "multvae", "popular"]
