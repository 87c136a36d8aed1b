"""RecBole, on an atomic file `rows/rows.inter` under `folder`."""

from typing import Any

from benchmarks.peers.timing import Timing, serve, timed


def _config(folder: str) -> Any:
    from recbole.config import Config

    settings = {
        "data_path": folder,
        "load_col": {"inter": ["user_id", "item_id", "rating", "timestamp"]},
        "eval_args": {"split": {"LS": "valid_and_test"}, "order": "TO", "mode": "full"},
        "train_neg_sample_args": None,
        "train_batch_size": 500,
        "mlp_hidden_size": [600],
        "latent_dimension": 400,  # RecBole halves it
        "use_gpu": False,
    }
    return Config(model="MultiVAE", dataset="rows", config_dict=settings)


def _read_and_split(config: Any) -> Any:
    from recbole.data import create_dataset, data_preparation

    return data_preparation(config, create_dataset(config))[0]


def read_and_split(folder: str) -> Timing:
    config = _config(folder)
    return timed(lambda: len(_read_and_split(config).dataset), repeats=2)


def multvae(folder: str, epochs: int) -> Timing:
    from recbole.model.general_recommender import MultiVAE
    from recbole.trainer import Trainer

    config = _config(folder)
    train = _read_and_split(config)
    trainer = Trainer(config, MultiVAE(config, train.dataset))
    return timed(lambda: trainer._train_epoch(train, 0) / len(train), epochs - 1)


if __name__ == "__main__":
    serve({"read_and_split": read_and_split, "multvae": multvae})
