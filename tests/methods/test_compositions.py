"""What makes each composed method that method."""

import functools
import pathlib

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special, stats

import rcf_jax as rcf
from rcf_jax.kernels.rows import Rows, whole
from rcf_jax.methods import cfgan, irgan, method, recvae, vaegan, wae
from rcf_jax.networks.layers import apply, unit_length
from rcf_jax.objectives.losses import cross_entropy
from rcf_jax.studies.jobs import import_plugin
from rcf_jax.training import descent
from rcf_jax.training.phases import State

KEY = jax.random.key(0)
EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def tiny():
    return rcf.generate(users=40, items=30, rows=300)


@pytest.fixture(autouse=True)
def full_precision():
    with jax.default_matmul_precision("highest"):
        yield


def built(name, data, **settings):
    made = rcf.METHODS[name](**settings).suited_to(data)
    return made, made.init(data, KEY)


def moved(before, after):
    def differs(name):
        return not jax.tree.all(jax.tree.map(np.array_equal, before[name], after[name]))

    return {name for name in before if differs(name)}


def turns(made, data, params, monkeypatch):
    """The updates of each compiled pass in the first epoch, and the parameters that it moved."""
    run_steps, seen = descent.run_steps, []

    def watched(params, states, updates, *others):
        before = jax.tree.map(np.array, params)
        result = run_steps(params, states, updates, *others)
        seen.append((updates, before, moved(before, result[0])))
        return result

    monkeypatch.setattr(descent, "run_steps", watched)
    for phase in made.phases(data):
        prepared = phase.prepare(data)
        state = State(params, phase.init(params, prepared), 0)
        params = phase.run_epoch(state, prepared, KEY)[0].params
    return seen


def test_recvae_freezes_one_half_at_a_time(tiny, monkeypatch):
    made, params = built("recvae", tiny, latent=4, width=8)
    seen = turns(made, tiny, params, monkeypatch)
    assert [changed for *_, changed in seen] == [{"encoder"}] * 3 + [{"decoder"}]
    [update], before, _ = seen[-1]
    assert update.objective.dropout == 0
    jax.tree.map(np.testing.assert_array_equal, before["old_encoder"], before["encoder"])


def test_recvae_mixes_its_prior_coordinate_by_coordinate(tiny):
    made, params = built("recvae", tiny, latent=4, width=8)
    rows, (code, mean, log_variance) = whole(tiny.positives), jax.random.normal(KEY, (3, 40, 4))
    found = apply(made.network(30), params, code, mean, log_variance, rows, method="divergence")
    old = apply(recvae._DenseEncoder((8, 8), 8), params["old_encoder"], unit_length(rows))
    prior = (
        0.15 * stats.norm.pdf(code)
        + 0.75 * stats.norm.pdf(code, old[:, :4], np.exp(old[:, 4:] / 2))
        + 0.1 * stats.norm.pdf(code, 0, np.exp(5))
    )
    ratio = stats.norm.logpdf(code, mean, np.exp(log_variance / 2)) - np.log(prior)
    np.testing.assert_allclose(found, np.bincount(tiny.user) * ratio.sum(axis=1), 1e-3, 1e-3)


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("apr", [("users", "items")]),
        ("acae", [("encoder/input/kernel",), ("decoder/output/kernel",)]),
    ],
)
def test_the_adversary_joins_after_pretraining(tiny, name, parts, monkeypatch):
    made, params = built(name, tiny, adversarial=0.5)
    [plain], [harmed] = (updates for updates, *_ in turns(made, tiny, params, monkeypatch))
    assert harmed.objective.objective == plain.objective
    assert (harmed.objective.epsilon, harmed.objective.relative) == (0.5, False)
    assert [part.paths for part in harmed.objective.parts] == parts


def test_cdae_has_a_vector_for_each_user_and_none_for_a_stranger(tiny):
    made, params = built("cdae", tiny, latent=4)
    rows, users = whole(tiny.positives), jax.random.normal(KEY, (40, 4))
    known, strangers = (
        made.scorer(params | {"users": users}).queries(rows.replace(user=who))
        for who in (rows.user, np.full(40, -1))
    )
    np.testing.assert_allclose(known, np.tanh(np.arctanh(strangers) + users), atol=1e-5)


def test_cdae_weighs_its_zeros_as_sampled_negatives(tiny):
    made, params = built("cdae", tiny, latent=4, negatives=3)
    silent = jax.tree.map(jnp.zeros_like, params)
    losses = made.objective(tiny)(silent, whole(tiny.positives), KEY, 0.0)
    assert float(losses.unobserved) == pytest.approx(3 * 300 / 40 * np.log(2), rel=1e-5)


def test_neumf_is_the_mean_of_gmf_and_mlp(tiny):
    made, params = built("neumf", tiny, dim=3, mlp_dim=2, hidden=(4,))
    (p, q), weights = np.asarray(jax.random.normal(KEY, (2, 7, 5))), params["network"]
    user_half, item_half, last = weights["mlp"].values()
    first = np.vstack([user_half["kernel"], item_half["kernel"]])
    mlp = np.maximum(np.hstack([p[:, 3:], q[:, 3:]]) @ first, 0) @ last["kernel"][:, 0]
    gmf = (p[:, :3] * q[:, :3]).sum(axis=1)
    np.testing.assert_allclose(apply(made.network(), weights, p, q), (gmf + mlp) / 2, atol=1e-5)
    apart = apply(made.network().clone(apart=True), weights, p, q)
    np.testing.assert_allclose(apart, np.column_stack([gmf, mlp]), atol=1e-5)


def test_lightgcn_and_its_gradient_follow_the_normalised_graph(tiny):
    made, params = built("lightgcn", tiny, dim=3, layers=2, penalty=0.1, hardest_of=1)
    x = tiny.positives.toarray()
    graph = np.block([[np.zeros((40, 40)), x], [x.T, np.zeros((30, 30))]])
    graph /= np.sqrt(np.outer(*[np.maximum(graph.sum(axis=1), 1)] * 2))
    smoothing = (np.eye(70) + graph + graph @ graph) / 3
    batches = made.batches(tiny)
    pairs = batches.batch(jax.tree.map(lambda each: each[0], batches.plan(KEY)))

    def by_dense_algebra(params):
        nodes = smoothing @ jnp.vstack([params["users"], params["items"]])
        smoothed = params | {"users": nodes[:40], "items": nodes[40:]}
        plain = made.objective().objective
        return plain(smoothed, pairs, KEY, 0).misfit() + plain(params, pairs, KEY, 0).regulariser

    found = jax.grad(lambda params: made.objective()(params, pairs, KEY, 0).total())(params)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-8),
        found,
        jax.grad(by_dense_algebra)(params),
    )


def test_the_vamp_prior_is_the_mean_posterior_of_the_pseudo_users(tiny):
    made, params = built("vampvae", tiny, latent=4, components=3)
    inputs = np.maximum(params["pseudo_inputs"], 0)
    encoded = (
        inputs / np.linalg.norm(inputs, axis=1)[:, None] @ params["encoder"]["input"]["kernel"]
    )
    code = np.asarray(jax.random.normal(KEY, (5, 1, 4)))
    each = stats.norm.logpdf(code, encoded[:, :4], np.exp(encoded[:, 4:] / 2)).sum(axis=2)
    found = apply(made.network(30), params, code[:, 0], method="log_prior") - 2 * np.log(2 * np.pi)
    np.testing.assert_allclose(found, special.logsumexp(each, axis=1) - np.log(3), 1e-4)


def test_wae_matches_the_batch_to_the_prior_and_ignores_padding():
    codes, draws = jax.random.normal(KEY, (2, 400, 4))
    real = np.arange(400) < 300
    assert abs(wae.discrepancy(codes.at[300:].set(9), draws, real)) < 0.005
    assert wae.discrepancy(codes + 1, draws, real) > 0.1
    assert wae.discrepancy(0 * codes, draws, real) > 0.1


def test_vaegans_critic_learns_a_known_divergence():
    rows, critic, adam = Rows.empty(3), vaegan.Critic(), optax.adam(0.02)

    def draws(key):
        posterior, prior = jax.random.normal(key, (2, 2000, 2))
        return 0.7 + 0.6 * posterior, prior

    def loss(params, key):
        logits = (critic.apply(params, rows_for(each), each) for each in draws(key))
        return sum(cross_entropy(t, label).mean() for t, label in zip(logits, (1, 0), strict=True))

    def rows_for(codes):
        return rows.replace(user=np.zeros(len(codes), int))

    def step(carry, key):
        change, state = adam.update(jax.grad(loss)(carry[0], key), carry[1])
        return (optax.apply_updates(carry[0], change), state), None

    posterior = draws(KEY)[0]
    params = critic.init(KEY, rows_for(posterior), posterior)
    (params, _), _ = jax.lax.scan(step, (params, adam.init(params)), jax.random.split(KEY, 300))
    divergence = 0.6**2 + 0.7**2 - 1 - np.log(0.6**2)
    assert float(critic.apply(params, rows_for(posterior), posterior).mean()) == pytest.approx(
        divergence, rel=0.2
    )


@pytest.mark.parametrize("name", ["vaegan", "cfgan", "irgan"])
def test_a_critic_and_its_opponent_never_move_each_other(tiny, name, monkeypatch):
    made, params = built(name, tiny)
    (critic, opponent), params, _ = turns(made, tiny, params, monkeypatch)[-1]
    rows, changes = whole(tiny.positives), []
    for update in (critic, opponent):
        after = jax.jit(update.step)(params, update.init(params, None), rows, KEY, 0.5)[0]
        changes.append(moved(params, after))
    assert changes[0] == {"critic"}
    assert changes[1] and "critic" not in changes[1]


def test_vaegan_starts_with_the_gaussian_kl(tiny):
    rows, estimates = whole(tiny.positives), []
    made, params = built("vaegan", tiny, latent=4)
    params["encoder"]["input"]["bias"] += 0.5
    for network in (made.network(30), rcf.METHODS["multvae"](latent=4).network(30)):
        sampled = jax.vmap(functools.partial(apply, network, params, rows, 0.0))
        estimates.append(float(sampled(jax.random.split(KEY, 200))[1].mean()))
    assert estimates[0] == pytest.approx(estimates[1], rel=0.1)


def test_irgans_gradient_is_the_expectation_of_reinforce(tiny):
    players = jax.random.normal(KEY, (2, 70, 3))
    generator, critic = ({"users": each[:40], "items": each[40:]} for each in players)
    rows = whole(tiny.positives[[0]])
    loss = jax.grad(lambda own: irgan._Generator()(own | {"critic": critic}, rows, KEY, 0).total())
    items = np.asarray(generator["items"])
    policy = special.softmax(items @ generator["users"][0])
    reward = 2 * special.expit(critic["items"] @ critic["users"][0]) - 1
    expected = -(policy * reward) @ (items - policy @ items)
    np.testing.assert_allclose(loss(generator)["users"][0], expected, atol=1e-5)


def test_irgan_never_validates_below_its_start(split):
    options = {"validation": split.validation, "dim": 8}
    wrecked = rcf.fit("irgan", split.train, generator_rate=3, **options).training
    assert wrecked["stops"][-1] == 0
    assert wrecked["validation"] == max(
        p["validation"] or 0 for p in wrecked["curve"] if p["phase"] == "train"
    )


def test_cfgans_critic_sees_only_the_ones_and_the_shown_zeros(tiny):
    made, params = built("cfgan", tiny, latent=4)
    rows = whole(tiny.positives[[0]])

    def reached(shown_zeros):
        game = cfgan._Game(
            made.network(30), cfgan._Critic(made.critic_width), False, 0.0, shown_zeros, 0.0
        )
        slope = jax.grad(lambda params: game(params, rows, KEY, 0).total())(params)
        return np.flatnonzero(slope["decoder"]["output"]["bias"]).tolist()

    assert reached(0.0) == tiny.item[tiny.user == 0].tolist()
    assert reached(1.0) == list(range(30))


@pytest.mark.parametrize("name", ["bpr", "gmf", "cdae", "multvae"])
def test_robustness_composes(split, name):
    small = {"dim": 8} if name in ("bpr", "gmf") else {"latent": 16}
    wrappers = [{}, {"denoise": "truncated"}, {"denoise": "reweighted"}]
    wrappers.append(wrappers[-1] | {"adversarial": 0.1})
    models = [rcf.fit(name, split.train, validation=False, **small, **each) for each in wrappers]
    found = [rcf.evaluate(model, split, 10).summary["ndcg@10"] for model in models]
    assert len(set(found)) == 4
    assert min(found) > 0.75 * found[0]


@pytest.mark.parametrize(
    ("name", "idle"),
    [("bpr", {"drop_rate": 0.3}), ("bpr", {"network_rate": 1}), ("recvae", {"hidden": (8, 4)})],
)
def test_a_setting_with_no_effect_is_refused(tiny, name, idle):
    with pytest.raises(rcf.InputError, match=f"{next(iter(idle))} has no effect on {name}"):
        rcf.fit(name, tiny, **idle)


@pytest.mark.parametrize(
    ("name", "wrapper"),
    [
        ("ease", {"adversarial": 1}),
        ("ials", {"denoise": "truncated"}),
        ("cfgan", {"denoise": "truncated"}),
    ],
)
def test_a_senseless_pairing_is_refused_by_name(tiny, name, wrapper):
    with pytest.raises(rcf.InputError, match=f"{name} cannot take {next(iter(wrapper))}"):
        rcf.fit(name, tiny, **wrapper)


@pytest.fixture
def examples():
    before = dict(method.METHODS)
    for name in ("own_network", "own_loss"):
        import_plugin(EXAMPLES / f"{name}.py")
    yield
    for name in method.METHODS.keys() - before.keys():
        del method.METHODS[name]


def test_the_example_network_learns_and_takes_an_adversary(examples, split, tmp_path):
    popular = rcf.evaluate(rcf.fit("popular", split.train), split, 10).summary["ndcg@10"]
    rcf.fit("cml", split.train, validation=split.validation, adversarial=0.1).save(tmp_path)
    plain = rcf.fit("cml", split.train, validation=split.validation)
    found = [
        rcf.evaluate(each, split, 10).summary["ndcg@10"] for each in (plain, rcf.restore(tmp_path))
    ]
    assert found[0] != found[1] > 1.2 * popular


def test_the_example_loss_remembers_each_row(examples, tiny):
    made, params = built("gmf_dcf", tiny, dim=4, drop_rate=0.2, drop_ramp=0, batch_size=100)
    [phase] = made.phases(tiny)
    prepared = phase.prepare(tiny)
    state = State(params, phase.init(params, prepared), 0)
    for key in jax.random.split(KEY, 5):
        state, _ = phase.run_epoch(state, prepared, key)
    memory = np.asarray(state.own[0].memory[:300])
    assert (memory[:, :3] > 0).all()
    assert memory[:, -1].max() == 5
    assert memory[:, -1].mean() == pytest.approx(4, abs=0.1)
