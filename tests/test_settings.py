from typing import Literal

import pytest

from rcf_jax import InputError
from rcf_jax.settings import Settings, setting


class Example(Settings):
    rate: float = setting(0.5, at_least=0, below=1)
    widths: tuple[int, ...] = setting((4,), at_least=1)
    kind: Literal["a", "b"] = "a"
    limit: int | None = None
    tied: bool = False
    epochs: int = setting(lambda _, data: len(data), at_least=1)
    penalty: float = setting(3.0, above=0, step=2)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("rate", "1e-2", 0.01),
        ("widths", "600,200", (600, 200)),
        ("widths", "[600]", (600,)),
        ("widths", 600, (600,)),
        ("widths", "", ()),
        ("limit", "None", None),
        ("limit", "1e3", 1000),
        ("tied", "True", True),
    ],
)
def test_text_is_converted(name, text, value):
    assert repr(getattr(Example(**{name: text}), name)) == repr(value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("rate", 1),
        ("rate", "nan"),
        ("rate", "auto"),
        ("rate", None),
        ("widths", "3,0"),
        ("kind", "c"),
        ("limit", 2.5),
        ("limit", True),
        ("tied", "maybe"),
        ("penalty", 0),
    ],
)
def test_a_bad_value_is_named(name, value):
    with pytest.raises(InputError, match=f"^{name}=.* must be"):
        Example(**{name: value})


def test_a_misspelt_name_suggests_the_right_one():
    with pytest.raises(InputError, match="Did you mean 'epochs'"):
        Example().replace(epoch=3)


def test_only_open_settings_are_guessed_and_searched():
    suited = Example().suited_to("seven..")
    assert (suited.epochs, suited.penalty) == (7, 3.0)
    assert Example().search_steps == {"penalty": 2}
    assert Example(penalty=3).search_steps == {}
    assert Example(epochs=2).suited_to("seven..").epochs == 2
