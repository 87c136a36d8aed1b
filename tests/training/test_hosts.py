"""Joining is tested on a stand-in for JAX's runtime, and agreement on scripted messages."""

from unittest import mock

import jax
import pytest
from absl import flags
from absl.testing import flagsaver

import rcf_jax as rcf
from experiments import host_flags
from rcf_jax.studies import workfolder
from rcf_jax.training import hosts


@pytest.fixture
def initialize(monkeypatch):
    stand_in = mock.create_autospec(jax.distributed.initialize)
    monkeypatch.setattr(jax.distributed, "initialize", stand_in)
    flags.FLAGS.mark_as_parsed()
    return stand_in


def join(**values):
    with flagsaver.flagsaver(**values):
        host_flags.join()


def test_only_the_cluster_flag_lets_jax_look_around(initialize):
    join()
    join(coordinator="127.0.0.1:1234", num_processes=2, process_id=0)
    join(cluster=True)
    assert initialize.mock_calls == [
        mock.call("127.0.0.1:1234", 2, 0, cluster_detection_method="deactivate"),
        mock.call(),
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"process_id": None}, "Give all of"),
        ({"cluster": True}, "or else only --cluster"),
        ({"process_id": 2}, "below 2"),
        ({"coordinator": "127.0.0.1"}, "host:port"),
    ],
)
def test_a_bad_address_is_refused(initialize, changes, message):
    with pytest.raises(rcf.InputError, match=message):
        join(**{"coordinator": "127.0.0.1:1234", "num_processes": 2, "process_id": 0} | changes)
    initialize.assert_not_called()


def test_no_cluster_is_an_error(initialize):
    initialize.side_effect = ValueError("coordinator_address should be defined.")
    with pytest.raises(rcf.InputError, match="No cluster was found"):
        rcf.join_cluster()


def test_more_devices_than_there_are_is_an_error():
    with pytest.raises(rcf.InputError, match="devices="):
        rcf.use_devices(jax.local_device_count() + 1)


@pytest.mark.parametrize("error", [rcf.InputError("refused"), OSError("full")])
def test_the_first_process_passes_its_error_on(monkeypatch, error):
    sent, change = [], mock.Mock(side_effect=error)
    monkeypatch.setattr(hosts, "everyones", lambda value: sent.append(value) or [value])
    with pytest.raises(type(error)):
        hosts.once(change)
    monkeypatch.setattr(hosts, "is_first", lambda: False)
    monkeypatch.setattr(hosts, "everyones", lambda value: [sent.pop(0), value])
    with pytest.raises(type(error), match=str(error)):
        hosts.once(change)
    assert (change.call_count, sent) == (1, [])


@pytest.mark.parametrize(
    ("mine", "theirs", "message"),
    [({"seed": 0}, {"seed": 1}, r"another seed \(0, not 1\)"), (True, False, "shared drive")],
)
def test_processes_must_share_their_job_and_folder(monkeypatch, tmp_path, mine, theirs, message):
    monkeypatch.setattr(hosts, "everyones", lambda it: [it, theirs if it == mine else it])
    with pytest.raises(rcf.InputError, match=message), workfolder.claim(tmp_path, {"seed": 0}, []):
        pass
