"""RecBole, on an atomic file `rows/rows.inter` under `folder`."""

import os
from typing import Any

from benchmarks.peers.timing import Timing, serve, timed


def _usual(folder: str) -> dict[str, Any]:
    return {
        "data_path": folder,
        "load_col": {"inter": ["user_id", "item_id", "rating", "timestamp"]},
        "eval_args": {"split": {"LS": "valid_and_test"}, "order": "TO", "mode": "full"},
        "use_gpu": False,
    }


def _config(folder: str, model: str, settings: dict[str, Any]) -> Any:
    from recbole.config import Config

    return Config(model=model, dataset="rows", config_dict=_usual(folder) | settings)


def _read_and_split(config: Any) -> Any:
    from recbole.data import create_dataset, data_preparation

    return data_preparation(config, create_dataset(config))


def _trainer(folder: str, model: str, settings: dict[str, Any]) -> tuple[Any, ...]:
    from recbole.trainer import Trainer
    from recbole.utils import get_model

    config = _config(folder, model, settings)
    train, _, test = _read_and_split(config)
    return Trainer(config, get_model(model)(config, train.dataset)), train, test


def read_and_split(folder: str) -> Timing:
    config = _config(folder, "MultiVAE", {"train_neg_sample_args": None})
    return timed(lambda: len(_read_and_split(config)[0].dataset), repeats=2)


def epochs(folder: str, model: str, count: int, settings: dict[str, Any]) -> Timing:
    trainer, train, _ = _trainer(folder, model, settings)
    return timed(lambda: trainer._train_epoch(train, 0) / len(train), count - 1)


def recvae_epochs(folder: str, count: int, settings: dict[str, Any]) -> Timing:
    """The body of RecVAETrainer's loop: three encoder passes, the prior, one decoder pass."""
    import torch

    trainer, train, _ = _trainer(folder, "RecVAE", settings)
    model = trainer.model
    adams = [torch.optim.Adam(part.parameters(), 5e-4) for part in (model.decoder, model.encoder)]

    def one_pass(encoder: bool) -> float:
        trainer.optimizer = adams[encoder]
        return trainer._train_epoch(train, 0, lambda rows: model.calculate_loss(rows, encoder))

    def epoch() -> float:
        losses = [one_pass(True) for _ in range(3)]
        model.update_prior()
        return (sum(losses) + one_pass(False)) / 4 / len(train)

    return timed(epoch, count - 1)


def full_ranking(folder: str, model: str, settings: dict[str, Any]) -> Timing:
    trainer, _, test = _trainer(folder, model, settings)
    return timed(lambda: trainer.evaluate(test, load_best_model=False)["ndcg@10"], repeats=0)


def whole_command(folder: str, model: str, settings: dict[str, Any]) -> Timing:
    """What its `run_recbole.py` does, from the imports to the test's NDCG@10."""
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # or it cannot read its own checkpoint

    def run() -> float:
        from recbole.quick_start import run_recbole

        done = run_recbole(model, "rows", config_dict=_usual(folder) | settings)
        return done["test_result"]["ndcg@10"]

    return timed(run, repeats=0)


if __name__ == "__main__":
    jobs = read_and_split, epochs, recvae_epochs, full_ranking, whole_command
    serve({job.__name__: job for job in jobs})
