"""The flags of the binaries that train one method."""

from absl import flags

import rcf_jax as rcf
from experiments import binary

DEFAULT_MODEL = "multvae"
MODEL = flags.DEFINE_string(
    "model", None, f"One of {', '.join(rcf.METHODS)}, or a plug-in's. By default {DEFAULT_MODEL}."
)
SEED = flags.DEFINE_integer("seed", 0, "Decides the split and the training.")
_SETTINGS = flags.DEFINE_multi_string("set", [], "A setting of the method, as key=value.")


def settings() -> dict[str, str]:
    return binary.assignments("set", _SETTINGS.value)
