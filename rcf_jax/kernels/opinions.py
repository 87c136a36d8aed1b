"""Gibbs sampling of what lies behind ratings, of which some are noise.

With a chance that is the user's `level`, a rating is drawn at random from the scale. Otherwise it
is the grade between whose two cuts an opinion falls, and the opinion is Gaussian around the pair's
score. Given the opinions, and which rows are noise, the scores have a Gaussian likelihood.
"""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special, stats

from rcf_jax.kernels import gibbs
from rcf_jax.kernels.compiling import outer_jit
from rcf_jax.kernels.products import take

FAR = 1e3  # the outer cuts

# The levels that a user may have. They are closest near 0, where most users are.
_LEVELS = 0.95 * np.linspace(0, 1, 24, dtype=np.float32) ** 2
_LEVELS_AT_ONCE = 8
# This share of users is put at the level 0 after each step. Where profiles are short, the
# likelihood alone would make every eccentric a little noisy.
_SURELY_CLEAN = 0.03
_STEADINESS = 10  # the ratings that the prior of a variance is worth
_USUAL_NOISE = 0.5  # what the prior of the common variance expects
# A row of noise pulls its score to 0 with this weight. Tables that nothing held would overflow.
_ANCHOR = 1e-3
_CUT_STEP = 0.7  # of a whole Fisher step
_MIN_GAP = 1e-3  # between cuts
_RESOLUTION = 1e-6  # of a difference of two probabilities
_TINY = 1e-30
_PARTIAL_SUMS = 256


class Graded(NamedTuple):
    """The ratings.

    Attributes:
        user, item, grade, weight: [rows] In the order of the users.
        chances: [grades] How often noise gives each grade.
        marks, widths: [grades] Each grade's rating and width, in standard deviations.
    """

    user: Any
    item: Any
    grade: Any
    weight: Any
    chances: Any
    marks: Any
    widths: Any


class Habits(NamedTuple):
    """How users turn scores into ratings.

    Attributes:
        cuts: [grades + 1]
        noise: The common variance of an opinion.
        precisions: [users] A user's own variance is `noise` divided by this.
        levels: [users] The chance that a rating of theirs is noise.
        shares: The share of users at each possible level, which is the prior of `levels`.
    """

    cuts: Any
    noise: Any
    precisions: Any
    levels: Any
    shares: Any

    @classmethod
    def first(cls, cuts: Any, noise: Any, users: int) -> Self:
        shares = jnp.ones(len(_LEVELS)) / len(_LEVELS)
        return cls(cuts, noise, jnp.ones(users), jnp.zeros(users), shares)


class Found(NamedTuple):
    """What one draw says of the ratings.

    Attributes:
        opinions: With next to no weight in the rows that were drawn as noise.
        suspicion: [rows] The probability that noise changed the rating.
        grade_scores: [grades] The mean opinion behind each grade.
        loss: The mean of −log p(rating).
    """

    opinions: gibbs.Observed
    suspicion: jax.Array
    grade_scores: jax.Array
    loss: jax.Array


@functools.partial(outer_jit, static_argnames=("ordinal", "sifts", "user_variance"))
def draw(
    rows: Graded,
    habits: Habits,
    scores: jax.Array,
    key: jax.Array,
    *,
    ordinal: bool = True,
    sifts: bool = True,
    user_variance: bool = True,
) -> tuple[Habits, Found]:
    """Draws the levels, which rows are noise, the opinions, and then the other habits.

    Without `ordinal` an opinion is the rating itself. Without `sifts` or `user_variance`, the
    levels or the precisions stay as they are. A row counts as `weight` rows in every sum.
    """
    keys, (cuts, noise, precisions, levels, shares) = jax.random.split(key, 5), habits
    sharpness = take(jnp.sqrt(precisions / noise), rows.user)
    if ordinal:
        low, high = ((take(cuts, rows.grade + end) - scores) * sharpness for end in (0, 1))
        likelihood, errors = truncated_normal(low, high, keys[0])
    else:
        errors = (take(rows.marks, rows.grade) - scores) * sharpness
        likelihood = stats.norm.pdf(errors) * sharpness * take(rows.widths, rows.grade) + _TINY

    chance = take(rows.chances, rows.grade)
    if sifts:
        levels, shares = draw_levels(rows, len(levels), shares, chance / likelihood, keys[2])
    level = take(levels, rows.user)
    by_noise = level * chance
    evidence = by_noise + (1 - level) * likelihood
    posterior = by_noise / evidence
    is_honest = jax.random.uniform(keys[1], posterior.shape) >= posterior
    kept = rows.weight * is_honest

    honest, squares = _by_user(rows, len(levels), jnp.stack([kept, kept * errors**2], axis=1)).T
    squares *= noise / precisions
    if ordinal:
        slope = sharpness / (likelihood + _RESOLUTION)
        slopes = (slope * stats.norm.pdf(end) for end in (low, high))
        cuts = _moved_cuts(cuts, rows, kept, *slopes)
    if user_variance:
        freedom = _STEADINESS + honest
        precisions = gibbs.chi_square(freedom, keys[3]) / (_STEADINESS + squares / noise)
    total = _STEADINESS * _USUAL_NOISE + (squares * precisions).sum()
    noise = total / gibbs.chi_square(_STEADINESS + honest.sum(), keys[4])

    opinions = scores + errors / sharpness
    weights = jnp.where(is_honest, take(precisions, rows.user), _ANCHOR) * rows.weight
    found = Found(
        opinions=gibbs.Observed(is_honest * opinions, weights, noise),
        # Noise that drew the honest grade has changed nothing.
        suspicion=posterior * jnp.maximum(1 - likelihood, 0),
        grade_scores=_by_grade(rows, rows.weight * opinions) / _by_grade(rows, rows.weight),
        loss=-jnp.mean(rows.weight * jnp.log(evidence)),
    )
    return Habits(cuts, noise, precisions, levels, shares), found


def truncated_normal(low: Any, high: Any, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A standard normal's probability between `low` and `high`, and a draw from there."""
    # Float32 resolves only the lower tail, so intervals in the upper one are mirrored.
    sign = jnp.where(low + high > 0, -1, 1)
    low, high = jnp.minimum(sign * low, sign * high), jnp.maximum(sign * low, sign * high)
    below = special.ndtr(low)
    mass = jnp.maximum(special.ndtr(high) - below, _TINY)
    place = below + mass * jax.random.uniform(key, mass.shape, minval=1e-7)
    drawn = special.ndtri(jnp.minimum(place, 1 - 1e-7))
    return mass, sign * jnp.clip(drawn, low, high)


def draw_levels(
    rows: Graded, users: int, shares: Any, odds: Any, key: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Each user's level, and the `shares` after a step of EM.

    `odds` is how much likelier each rating is as noise. Which rows are noise is summed out, so a
    level is not tied to the last draw of those.
    """

    def fit(levels: jax.Array) -> jax.Array:
        logs = jnp.log(1 - levels + levels * odds[:, None])
        return _by_user(rows, users, rows.weight[:, None] * logs)

    # A few levels at a time bound the memory.
    fits = jnp.hstack(jax.lax.map(fit, _LEVELS.reshape(-1, _LEVELS_AT_ONCE)))
    logits, is_rated = fits + jnp.log(shares), _by_user(rows, users, rows.weight) > 0
    counts = is_rated @ jax.nn.softmax(logits) + 0.01  # so that no level dies out
    shares = (1 - _SURELY_CLEAN) * counts / counts.sum() + _SURELY_CLEAN * (_LEVELS == 0)
    return jnp.take(_LEVELS, jax.random.categorical(key, logits)), shares


def _by_user(rows: Graded, users: int, values: Any) -> jax.Array:
    return jax.ops.segment_sum(values, rows.user, users, indices_are_sorted=True)


def _by_grade(rows: Graded, values: jax.Array) -> jax.Array:
    """In two stages, because one running sum of millions of rows would stall in float32."""
    partial = jnp.zeros((_PARTIAL_SUMS, len(rows.chances)))
    return partial.at[jnp.arange(len(values)) % _PARTIAL_SUMS, rows.grade].add(values).sum(axis=0)


def _moved_cuts(cuts: Any, rows: Graded, weights: Any, down: Any, up: Any) -> jax.Array:
    """A step of Fisher scoring, from each log-likelihood's slopes in its two cuts.

    A draw given the opinions would hardly move, since they hem each cut in.
    """
    terms = down, up, down**2, up**2, down * up
    down, up, down_down, up_up, both = (_by_grade(rows, weights * term) for term in terms)
    size = len(cuts) - 2
    between = jnp.eye(size, k=1) * both[:-1]
    diagonal = 1.0001 * (up_up[:-1] + down_down[1:]) + 1  # a ridge, which rounding cannot lose
    information = jnp.diag(diagonal) - between - between.T
    step = jnp.linalg.solve(information, up[:-1] - down[1:])
    # No cut goes half of the way to a neighbour, so they stay in order.
    room = 0.45 * jnp.clip(jnp.diff(cuts) - _MIN_GAP, 0, 1)
    return cuts.at[1:-1].add(jnp.clip(_CUT_STEP * step, -room[:-1], room[1:]))
