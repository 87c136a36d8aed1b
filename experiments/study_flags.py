"""The flags of the binaries that run several methods."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from absl import flags

import rcf_jax as rcf
from experiments import binary, data_flags

_STUDY = flags.DEFINE_string("study", None, "A study file. Other flags override its keys.")
_MODELS = flags.DEFINE_list("models", None, "Methods and preset files to run on --dataset.")


def call(job: Callable[..., Any], options: Sequence[flags.FlagHolder]) -> Any:
    """Calls `compare` or `stress` as the flags say."""
    if bool(_STUDY.value) == bool(_MODELS.value) or (_STUDY.value and data_flags.DATASET.present):
        raise rcf.InputError("Give either --study=FILE.toml, or --models=a,b with --dataset.")
    return job(
        _STUDY.value or _MODELS.value,
        None if _STUDY.value else data_flags.DATASET.value,
        binary.WORKDIR.value,
        clean=data_flags.CLEAN.value,
        code=binary.PLUGINS.value,
        **binary.given(options) | data_flags.load_options() | data_flags.split_options(),
    )


def exit_on(failures: Sequence[str]) -> None:
    if failures:
        sys.exit("\n".join(f"Error: {failure}" for failure in failures))
