import struct

import jax
import pytest
from tensorboardX.proto import event_pb2

import rcf_jax as rcf


def scalars(path):
    """Reads an event file: each record has a length, a checksum, an event and a checksum."""
    rest = path.read_bytes()
    while rest:
        [length] = struct.unpack("<Q", rest[:8])
        event, rest = event_pb2.Event.FromString(rest[12 : 12 + length]), rest[16 + length :]
        yield from (((each.tag, event.step), each.simple_value) for each in event.summary.value)


def test_a_run_writes_its_curves_and_a_trace(split, tmp_path):
    settings = {"dim": 6, "epochs": 5, "penalty": 0.04}
    run = rcf.run("mf", split, tmp_path, tensorboard=True, profile=True, **settings)
    [events] = (tmp_path / "tensorboard" / "fit").iterdir()
    curve = run.model.training["curve"]
    expected = {(f"train/{n}", e["epoch"]): e[n] for e in curve for n in ("loss", "validation")}
    assert dict(scalars(events)) == pytest.approx(expected)

    [path] = (tmp_path / "profile").glob("plugins/profile/*/*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(path)).planes
    names = [event.name for plane in planes for line in plane.lines for event in line.events]
    assert "PjitFunction(_run_steps)" in names
