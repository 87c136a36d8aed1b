"""Where arrays go, traced on a mesh with no devices. `test_layouts.py` runs on real ones."""

import re

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import AbstractMesh, AxisType, PartitionSpec

import rcf_jax as rcf
from rcf_jax.training import descent, mesh

EIGHT = mesh.Layout(AbstractMesh((8,), ("devices",), axis_types=(AxisType.Auto,)))


@pytest.mark.parametrize(
    ("shape", "place"),
    [
        ((100_000, 64), ["devices"]),
        ((100_001, 64), [None, "devices"]),
        ((200, 20_000), [None, "devices"]),
        ((100_001, 63), []),
        ((1000, 64), []),
    ],
)
def test_a_large_array_is_divided_along_its_longest_even_axis(shape, place):
    assert EIGHT._place(jax.ShapeDtypeStruct(shape, jnp.float32)).spec == PartitionSpec(*place)


def test_a_step_divides_its_examples_but_not_the_graph(split, monkeypatch):
    divided = []

    def trace(params, states, updates, data, key, epoch, epochs, _, steps):
        arguments = params, states, updates, data, key, epoch, epochs, EIGHT, steps
        program = jax.jit(descent._run_steps).trace(*arguments)
        text = program.lower(lowering_platforms=("tpu",)).as_text()
        divided.extend(re.findall(r'sharding_constraint.*\[\{"devices"\}.*tensor<(\d+)', text))
        return params, states, jnp.zeros(1)

    monkeypatch.setattr(descent, "run_steps", trace)
    monkeypatch.setattr(descent, "run_small_steps", trace)
    rcf.fit("lightgcn", split.train, validation=False, epochs=1, dim=4, batch_size=251)
    assert set(divided) == {"251"}


def test_one_device_has_nothing_to_do():
    layout, tree = mesh.Layout.over(jax.devices()[:1]), [jnp.zeros(8)]
    assert layout.spread(tree) is layout.pinned(tree) is layout.divided(tree, None) is tree
