"""faiss, implicit, irspack and plain PyTorch, each at its fastest settings."""

from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.peers.timing import Timing, serve, timed


def _matrix(indptr: np.ndarray, indices: np.ndarray, width: int) -> sparse.csr_matrix:
    ones = np.ones(len(indices), np.float32)
    return sparse.csr_matrix((ones, indices, indptr), (len(indptr) - 1, width))


def faiss_top_k(users: np.ndarray, items: np.ndarray, k: int, **_: Any) -> Timing:
    """faiss cannot mask, so it does less work than the others."""
    import faiss

    index = faiss.IndexFlatIP(items.shape[1])
    index.add(items)
    return timed(lambda: index.search(users, k)[0])


def implicit_top_k(
    users: np.ndarray, items: np.ndarray, k: int, indptr: np.ndarray, indices: np.ndarray, **_: Any
) -> Timing:
    from implicit.cpu.topk import topk

    seen = _matrix(indptr, indices, len(items))
    return timed(lambda: topk(items, users, k, filter_query_items=seen)[1], repeats=3)


def torch_top_k(
    users: np.ndarray,
    items: np.ndarray,
    k: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    device: str,
) -> Timing:
    import torch

    height = 256 if device == "cpu" else 8192
    seen = _matrix(indptr, indices, len(items))
    table = torch.from_numpy(items).to(device)

    def search() -> np.ndarray:
        lists = []
        for start in range(0, len(users), height):
            scores = torch.from_numpy(users[start : start + height]).to(device) @ table.T
            cells = np.stack(seen[start : start + height].tocoo().coords)
            scores[tuple(torch.from_numpy(cells).to(device))] = -torch.inf
            lists.append(scores.topk(k).values)
        return torch.cat(lists).cpu().numpy()

    return timed(search, repeats=3)


def torch_multvae(
    indptr: np.ndarray, indices: np.ndarray, width: int, batch_size: int, epochs: int, device: str
) -> Timing:
    """Epochs of the paper's network, with fused Adam and the dense rows already on the device."""
    import torch
    from torch import nn
    from torch.nn import functional

    torch.manual_seed(0)
    torch.set_float32_matmul_precision("highest" if device == "cpu" else "high")  # as JAX does
    encoder = nn.Sequential(nn.Linear(width, 600), nn.Tanh(), nn.Linear(600, 400))
    decoder = nn.Sequential(nn.Linear(200, 600), nn.Tanh(), nn.Linear(600, width))
    network = nn.ModuleList([encoder, decoder]).to(device)
    for name, weights in network.named_parameters():
        (nn.init.zeros_ if "bias" in name else nn.init.xavier_uniform_)(weights)
    rows = torch.from_numpy(_matrix(indptr, indices, width).toarray()).to(device)
    batches = -(-len(rows) // batch_size)
    adam = torch.optim.Adam(network.parameters(), 0.001, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, epochs * batches)

    def step(x: Any) -> Any:
        mean, log_variance = encoder(functional.dropout(functional.normalize(x))).chunk(2, 1)
        logits = decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp())
        divergence = (log_variance.exp() + mean**2 - 1 - log_variance).sum(1) / 2
        loss = (0.2 * divergence - (logits.log_softmax(1) * x).sum(1)).mean()
        adam.zero_grad()
        loss.backward()
        adam.step()
        schedule.step()
        return loss.detach()

    def epoch() -> float:
        order = torch.randperm(len(rows), device=device)
        return (
            torch.stack([step(rows[users]) for users in order.tensor_split(batches)]).mean().item()
        )

    return timed(epoch, epochs - 1)


def irspack_ials(indptr: np.ndarray, indices: np.ndarray, width: int, **settings: Any) -> Timing:
    from irspack import IALSRecommender

    matrix = _matrix(indptr, indices, width)

    def fit() -> np.ndarray:
        model = IALSRecommender(matrix, nu=1, loss_type="IALSPP", **settings).learn()
        return model.get_item_embedding()

    return timed(fit, repeats=2)


def implicit_bpr(indptr: np.ndarray, indices: np.ndarray, width: int, **settings: Any) -> Timing:
    """The result is the users' vectors above the items'."""
    from implicit.cpu.bpr import BayesianPersonalizedRanking

    matrix = _matrix(indptr, indices, width)

    def fit() -> np.ndarray:
        model = BayesianPersonalizedRanking(random_state=0, **settings)
        model.fit(matrix, show_progress=False)
        return np.vstack([model.user_factors, model.item_factors])

    return timed(fit, repeats=0)


if __name__ == "__main__":
    serve(
        {
            job.__name__: job
            for job in (
                faiss_top_k,
                implicit_top_k,
                torch_top_k,
                torch_multvae,
                irspack_ials,
                implicit_bpr,
            )
        }
    )
