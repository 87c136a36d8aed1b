"""Array routines: sparse batches, products, solves and top-k scoring."""
