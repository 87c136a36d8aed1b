"""Searches a method's settings on the validation rows, and writes the best as a preset.

python -m experiments.tune --model=ials --dataset=ratings.csv --trials=30 --preset=ials.toml
"""

from typing import Any

from absl import flags

import rcf_jax as rcf
from experiments import binary, data_flags, host_flags, method_flags
from rcf_jax.methods.method import method_of
from rcf_jax.reports import summary
from rcf_jax.studies import tuning

_TRIALS = flags.DEFINE_integer("trials", tuning.TRIALS, "The trials in all, with earlier ones.")
_SECONDS = flags.DEFINE_float("seconds", None, "Start no trial once they have taken this long.")
_PRESET = flags.DEFINE_string("preset", None, "Where to write the preset, beside the work folder.")
for module in (binary, data_flags, host_flags, method_flags):
    flags.adopt_module_key_flags(module)


def main() -> None:
    fixed: dict[str, Any] = method_flags.settings()
    method = method_of(method_flags.MODEL.value or method_flags.DEFAULT_MODEL, fixed)
    done = rcf.tune(
        method,
        data_flags.split(method, method_flags.SEED.value),
        binary.WORKDIR.value,
        trials=_TRIALS.value,
        seconds=_SECONDS.value,
        seed=method_flags.SEED.value,
        preset=_PRESET.value,
        code=binary.PLUGINS.value,
        **fixed,
    )
    print(summary.tuning(done.preset._asdict()))
    print(f"The preset is {_PRESET.value or done.folder / tuning.PRESET}")


if __name__ == "__main__":
    binary.launch(main, host_flags.join)
