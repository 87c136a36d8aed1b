"""What a method is, and the register of methods by name."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import jax
from scipy import sparse

from rcf_jax.data.interactions import Interactions
from rcf_jax.errors import InputError
from rcf_jax.kernels import attribution
from rcf_jax.kernels.rows import Rows
from rcf_jax.kernels.scoring import Scorer
from rcf_jax.objectives.losses import Params
from rcf_jax.registers import entering, name_in
from rcf_jax.settings import Settings, looked_up
from rcf_jax.training.phases import Phase


class Remark(NamedTuple):
    """A sentence that a method adds to an explanation.

    Attributes:
        kind: What sort of evidence it is, such as "aspect" or "review".
        subject: What it is about, such as the aspect's name.
        strength: How much it counts, on a scale of the method's own.
        text: The sentence.
    """

    kind: str
    subject: str
    strength: float
    text: str


class Method(Settings, abc.ABC):
    """A method's settings, with how to train and to score under them.

    Parameters are nested dicts of arrays, which is what lets them be saved without pickle.

    Attributes:
        predicts_ratings: Whether a score is a rating. Histories then hold ratings, not ones.
        is_personalised: Whether a score depends on the user.
        parts: For each part that `ablate` can take out, the settings that remove it.
    """

    predicts_ratings: ClassVar[bool] = False
    is_personalised: ClassVar[bool] = True
    parts: ClassVar[dict[str, dict[str, Any]]] = {}

    @abc.abstractmethod
    def phases(self, data: Interactions) -> Sequence[Phase]:
        """The stretches of training, in order."""

    @abc.abstractmethod
    def scorer(self, params: Params) -> Scorer:
        """How `params` score a block of histories."""

    def init(self, data: Interactions, key: jax.Array) -> Params:
        """The parameters before the first phase."""
        return {}

    def trained_part(self, params: Params) -> Params:
        """The parameters without those that serve only histories that it was not trained on."""
        return params

    def differentiable_scores(self, params: Params, rows: Rows) -> jax.Array:
        """[rows, items] from the `trained_part`, in JAX alone. `perturb` differentiates them."""
        scorer: Any = self.scorer(params)
        return scorer.scores(rows)

    def inputs(self, history: Interactions) -> sparse.csr_array:
        """What its scorer is told of each user."""
        return history.ratings if self.predicts_ratings else history.weighted

    def attributor(self, params: Params, history: Interactions) -> attribution.Attributor:
        """What each item of a history adds to a score. A method that knows it exactly says so."""
        # A rating of 0 is not the absence of a rating, as gradient × input would take it to be.
        way = attribution.by_removal if self.predicts_ratings else attribution.by_gradient
        return way(self.scorer(params))

    def remarks(
        self, params: Params, history: Interactions, user: int, item: int
    ) -> Sequence[Remark]:
        """What it can say of a score besides the items behind it. A stranger is `user` -1."""
        return ()

    @property
    def ranks_by_prediction(self) -> bool:
        """Whether lists hold the scores that `predict` gives, and not some of their own."""
        return True

    @property
    def saved_side(self) -> tuple[str, ...]:
        """The tables of side data that a saved model keeps, by their names in `SideData`."""
        return ()

    @property
    def file_digests(self) -> tuple[str, ...]:
        """A digest of each file that its settings name. A work folder refuses another."""
        return ()

    @property
    def name(self) -> str:
        """The registered name, or else the class's full one, which no other method can have."""
        kind = type(self)
        return name_in(METHODS, kind) or f"{kind.__module__}.{kind.__qualname__}"


METHODS: dict[str, type[Method]] = {}

_Kind = TypeVar("_Kind", bound=type[Method])


def register(name: str) -> Callable[[_Kind], _Kind]:
    """A class decorator that lets `fit`, `restore` and the binaries find a method by name."""
    return entering(METHODS, "method", name)


def method_of(method: str | Method | type[Method], settings: dict[str, Any]) -> Method:
    """A method, given by name, class or instance, with `settings` changed.

    A name may be followed by settings, as in "ials:dim=64".
    """
    if isinstance(method, str):
        method, written = looked_up(METHODS, "method", method)
        settings = written | settings
    method = method() if isinstance(method, type) else method
    if not isinstance(method, Method):
        raise InputError(f"{method!r} is not a method. Give its name, or a Method.")
    for name in {"adversarial", "denoise"} & settings.keys() - method.settings.keys():
        raise InputError(
            f"{method.name} cannot take {name}, which needs a ranking loss that is lowered by "
            "gradient descent. Use it with a method such as bpr or multvae."
        )
    method = method.replace(**settings)
    for field in dataclasses.fields(method):
        is_changed = "guess" not in field.metadata and getattr(method, field.name) != field.default
        if is_changed and field.name in method.idle_settings:
            reason = method.idle_settings[field.name]
            raise InputError(f"{field.name} has no effect on {method.name} {reason}. Leave it out.")
    return method
