"""One short file per published method. Importing this package registers them all."""

from rcf_jax.methods import (  # noqa: F401
    bpr,
    cdae,
    cfgan,
    ease,
    ials,
    irgan,
    knn,
    lightgcn,
    multvae,
    neumf,
    popular,
    recvae,
    vaegan,
    vampvae,
    wae,
)
