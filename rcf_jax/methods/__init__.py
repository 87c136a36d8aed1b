"""One short file per published method. Importing this package registers them all."""

from rcf_jax.methods import (  # noqa: F401
    bayesian_mf,
    bpr,
    cdae,
    cfgan,
    ease,
    ials,
    irgan,
    knn,
    lightgcn,
    mf,
    multvae,
    neumf,
    pearson,
    popular,
    rating,
    recvae,
    vaegan,
    vampvae,
    varselect,
    wae,
)
