"""The flags of the binaries that can run as several processes."""

from typing import Any

from absl import flags

import rcf_jax as rcf

_ADDRESS = (
    flags.DEFINE_string("coordinator", None, "host:port of process 0, to run on several hosts."),
    flags.DEFINE_integer("num_processes", None, "How many processes run this command."),
    flags.DEFINE_integer("process_id", None, "This process's number, from 0."),
)
_CLUSTER = flags.DEFINE_bool(
    "cluster", False, "Learn those three from the TPU pod, Slurm or Open MPI."
)


def join() -> None:
    given: list[Any] = [flag.value for flag in _ADDRESS if flag.value is not None]
    if given and (_CLUSTER.value or len(given) < len(_ADDRESS)):
        raise rcf.InputError(
            "Give all of --coordinator, --num_processes and --process_id, or else only --cluster."
        )
    if given:
        rcf.join_hosts(*given)
    elif _CLUSTER.value:
        rcf.join_cluster()
