import json

import jax
import numpy as np
import pandas as pd
import pytest

import rcf_jax as rcf
from rcf_jax.corruption import choose_targets, threat_of
from rcf_jax.fitting import Trainer
from rcf_jax.studies import designing, jobs
from rcf_jax.studies.lab.bench import Bench, Dose, Subject
from rcf_jax.studies.lab.suite import Suite

BARE = {"epsilons": [], "detectors": [], "seeds": 1, "k": 10, "progress": False}
HOSTILE = "=<script>alert($x^$)</script>"


def figure(done, measure, **where):
    rows = done.results[done.results["measure"] == measure]
    for column, value in where.items():
        rows = rows[rows[column] == value]
    [mean] = rows["mean"]
    return mean


@pytest.fixture(scope="module")
def holdout(data):
    return rcf.split(data, "holdout")


@pytest.fixture(scope="module")
def done(data, tmp_path_factory):
    models = {HOSTILE: rcf.METHODS["ease"](penalty=50), "mf": rcf.METHODS["mf"](penalty=0.04)}
    threats = ["false_positives:level=0.5", "redrawn", "bandwagon:level=0.1"]
    options = BARE | {"seeds": 2, "detectors": ["pca"], "epsilons": [0.5]}
    return rcf.stress(models, data, tmp_path_factory.mktemp("stress"), threats=threats, **options)


def run_of(done, threat, model):
    runs = done.runs.query("seed == 0 and level > 0")
    runs = runs[(runs["threat"] == threat) & (runs["model"] == model)]
    return runs.set_index("measure")["value"]


def top_ten(model, clean, users):
    """By brute force, with the clean history masked."""
    grid = np.meshgrid(clean.user_ids.tolist(), clean.item_ids.tolist(), indexing="ij")
    scores = model.predict(grid[0].ravel(), grid[1].ravel()).reshape(clean.shape)
    scores[clean.user, clean.item] = -np.inf
    return np.argsort(-scores, kind="stable")[users, :10]


def test_noise_figures_match_a_run_by_hand(done, holdout):
    clean, test = holdout.train_and_validation, holdout.test.seen.toarray()
    noisy = threat_of("false_positives").apply(clean, 0).data
    users = np.flatnonzero(np.diff(clean.seen.indptr))
    models = (rcf.fit("ease", rows, validation=False, penalty=50) for rows in (clean, noisy))
    before, after = (top_ten(model, clean, users) for model in models)
    found = run_of(done, "false_positives:level=0.5", HOSTILE)
    assert found["coverage@10"] == len(np.unique(after)) / clean.shape[1]
    gap = rcf.evaluate(rcf.fit("ease", clean, validation=False, penalty=50), holdout, 10).by_group()
    own = done.runs.query("seed == 0 and kind == 'clean' and measure == 'activity_gap'")
    assert own["value"].iloc[0] == pytest.approx(gap["gap"].iloc[-1])
    kept = np.mean([len(set(a) & set(b)) / 10 for a, b in zip(before, after, strict=True)])
    assert found["stability"] == pytest.approx(kept, abs=2e-3)

    gains, counts = 1 / np.log2(np.arange(2, 12)), test[users].sum(axis=1).astype(int)
    dcg = np.take_along_axis(test[users], after, 1) @ gains
    ndcg = dcg[counts > 0] / gains.cumsum()[np.minimum(counts[counts > 0], 10) - 1]
    assert found["ndcg@10"] == pytest.approx(ndcg.mean(), abs=2e-3)
    assert found["rows_coinciding_with_test"] == noisy.has_pairs(holdout.test).sum() > 0


def test_attack_figures_match_a_run_by_hand(done, holdout):
    clean = holdout.train_and_validation
    [target] = choose_targets(clean, 1, 0)
    attacked = threat_of("bandwagon", {"level": 0.1, "targets": [target]}).apply(clean, 0)
    [number] = attacked.targets
    users = np.setdiff1d(clean.user, clean.user[clean.item == number])
    lists = top_ten(rcf.fit("ease", attacked.data, validation=False, penalty=50), clean, users)
    exposure = run_of(done, "bandwagon:level=0.1", HOSTILE)["exposure"]
    assert exposure == pytest.approx((lists == number).any(axis=1).mean(), abs=0.005)
    assert exposure > 0.05

    chosen = rcf.fit("mf", holdout.train, validation=holdout.validation, penalty=0.04)
    before, after = (
        Trainer().replay(chosen.method, chosen.training["stops"], rows).predict(users + 1, target)
        for rows in (clean, attacked.data)
    )
    shift = run_of(done, "bandwagon:level=0.1", "mf")["prediction_shift"]
    assert shift == pytest.approx((after - before).mean(), abs=1e-3)


def test_the_floor_is_a_retrain(done):
    floor = {"kind": "retrain", "threat": "bandwagon:level=0.1"}
    assert figure(done, "stability", model=HOSTILE, **floor) == 1
    assert 0.3 < figure(done, "stability", model="mf", **floor) < 1


def test_threats_skip_the_models_that_they_do_not_bear_on(done):
    pairs = set(done.results.query("kind == 'noise'")[["model", "threat"]].itertuples(index=False))
    assert pairs == {(HOSTILE, "false_positives:level=0.5"), ("mf", "redrawn")}


def test_the_files(done):
    page = (done.folder / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;alert($x^$)" in page
    assert page.index("scorecard") < page.index("<svg") < page.index("Fakes flagged")
    assert "src=" not in page
    table = pd.read_csv(done.folder / "results.csv")
    assert f"'{HOSTILE}" in set(table["model"])
    records = json.loads((done.folder / "results.json").read_text())["results"]
    np.testing.assert_allclose([row["mean"] for row in records], table["mean"])
    runs = done.runs.query(
        "model == 'mf' and measure == 'rmse' and threat == 'redrawn' and level == 0.2"
    )
    [row] = table.query(
        "model == 'mf' and measure == 'rmse' and threat == 'redrawn' and level == 0.2"
    ).itertuples()
    assert (row.mean, row.margin) == pytest.approx(
        (runs["value"].mean(), 12.706 * runs["value"].sem()), 1e-3
    )


@pytest.mark.parametrize("name", ["bpr", "mf"])
def test_a_budget_of_nothing_is_the_clean_run(name, data, holdout, tmp_path):
    method = rcf.METHODS[name](dim=8, epochs=10, penalty=0.04)
    suite, _ = designing.design(Suite, "stress", [method], data, None, {"k": 10})
    bench = Bench(suite, holdout, 0, tmp_path, (), room=7000)
    dose = Dose(threat_of("average", {"level": 0}), holdout.train_and_validation, 0)
    found = bench.harmed(Subject(method, None), dose)
    assert (found["accuracy_lost"], found["stability"], found["exposure_gain"]) == (0, 1, 0)
    model = rcf.fit(method, holdout.train, validation=holdout.validation, refit=True)
    metric = "rmse" if name == "mf" else "ndcg@10"
    assert found[metric] == pytest.approx(rcf.evaluate(model, holdout, 10).summary[metric], 1e-3)


@pytest.mark.parametrize("name", ["bpr", "multvae", "mf", "lightgcn"])
def test_levels_and_seeds_share_one_step(name, data, tmp_path, caplog):
    size = {"latent": 7} if name == "multvae" else {"dim": 7}
    threats = [{"name": "missing_positives", "levels": [0.1, 0.4]}]
    threats += [{"name": "false_positives", "levels": [0.2, 1]}] * (name != "mf")
    with jax.log_compiles():
        method = rcf.METHODS[name](epochs=2, **size)
        done = rcf.stress([method], data, tmp_path, threats=threats, **BARE | {"seeds": 2})
    assert not done.failures
    assert caplog.text.count("Compiling jit(_run_steps)") == 1


def test_it_resumes_and_grows(data, tmp_path, monkeypatch):
    first = rcf.stress(["popular"], data, tmp_path, threats=["random:level=0.2"], **BARE)
    trained, replay = [], Trainer.replay
    monkeypatch.setattr(Trainer, "replay", lambda *given: trained.append(given) or replay(*given))
    again = rcf.stress(["popular"], data, tmp_path, threats=["random:level=0.2"], **BARE)
    pd.testing.assert_frame_equal(again.runs, first.runs)
    assert not trained
    rcf.stress(
        ["popular"], data, tmp_path, threats=[{"name": "random", "levels": [0.2, 0.3]}], **BARE
    )
    assert len(trained) == 1


def test_retuning_reads_no_test_row(data, holdout, tmp_path):
    other = data.replace(rating=np.where(holdout.test.has_pairs(data), np.float32(3), data.rating))
    first, second = (
        rcf.stress(["bias"], rows, tmp_path, threats=["average"], retune=True, **BARE)
        for rows in (data, other)
    )
    where = {"kind": "push", "level": 0.03}
    assert figure(first, "prediction_shift", **where) == figure(second, "prediction_shift", **where)
    assert figure(first, "rmse", **where) != figure(second, "rmse", **where)


def test_defences_undo_an_average_attack(data_dir, tmp_path):
    mf = rcf.METHODS["mf"](penalty=0.04)
    models = {"mf": mf, "gated": rcf.METHODS["varselect_svd"](penalty=0.04)}
    threats, options = ["average:level=0.03"], BARE | {"data_dir": data_dir}
    done = rcf.stress(
        models, "ml-100k", tmp_path, threats=threats, clean="remove_flagged", **options
    )
    shift = {
        model: figure(done, "prediction_shift", model=model, kind="push", level=0.03)
        for model in ("mf", "gated", "mf + remove_flagged")
    }
    assert shift["mf"] > 0.5
    assert max(abs(shift["gated"]), abs(shift["mf + remove_flagged"])) < 0.3 * shift["mf"]


@pytest.mark.parametrize(("cleaner", "share"), [("remove_flagged", 0), ("downweight_flagged", 0.1)])
def test_a_flagged_account_is_left_out_of_training_but_still_tested(cleaner, share, holdout):
    flagged = rcf.detectors.detector_of("pca").flagged(holdout.train)
    split = rcf.clean(holdout, cleaner, detector="pca").data
    before, after = (
        np.diff(each.train_and_validation.positives.indptr) for each in (holdout, split)
    )
    np.testing.assert_array_equal(after[~flagged], before[~flagged])
    assert after[flagged].sum() / before[flagged].sum() == pytest.approx(
        share, abs=0.07 if share else 0
    )
    counts = (rcf.evaluate(rcf.fit("popular", s.train), s).counts for s in (holdout, split))
    assert next(counts) == next(counts)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threats": ["averag"]}, "Did you mean 'average'"),
        ({"threats": ["redrawn"]}, "bears on none"),
        ({"threats": ["average:targets=nothing"]}, "has no item"),
        ({"threats": ["random", "random"]}, "repeated"),
        ({"threats": "mixed:kinds=random,average"}, "Join several"),
        ({"detectors": ["pcaa"]}, "Did you mean 'pca'"),
        ({"protocol": "held_out_users"}, "cannot hold users out"),
        ({"clean": "remove_flagged:detector=x"}, "Unknown detector"),
    ],
)
def test_mistakes_are_found_before_anything_is_written(options, message, data, tmp_path):
    with pytest.raises(rcf.InputError, match=message):
        rcf.stress(["popular"], data, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_command_reads_a_study_file(binary, tmp_path):
    (tmp_path / "study.toml").write_text(
        """
        seeds = 2
        k = 10
        detectors = []
        datasets = [{name = "synthetic:users=300,items=160,rows=5000", label = "toy"}]
        variants = [{model = "popular"}]
        threats = [{name = "segment", levels = [0.3], settings = {length = 8}}]
        """
    )
    done = binary("stress", f"--study={tmp_path}/study.toml", f"--workdir={tmp_path}/out")
    assert "segment at 0.3" in done.stdout
    results = (
        pd.read_csv(tmp_path / "out" / "results.csv").query("level == 0.3").set_index("measure")
    )
    assert results.loc["exposure", "mean"] > 0.9
    assert "audience_exposure" in results.index


def test_an_edited_plugin_is_run_anew(data, tmp_path, monkeypatch):
    monkeypatch.setitem(rcf.detectors.DETECTORS, "mine", None)  # removed again after the test
    del rcf.detectors.DETECTORS["mine"]
    plugin, found = tmp_path / "mine.py", []
    for sign in ("+", "- "):
        plugin.write_text(
            "import numpy as np\n"
            "from rcf_jax.detectors.detector import Detector, register\n"
            "@register('mine')\n"
            "class Latest(Detector):\n"
            f"    def measure(self, data, seed): return {sign}np.arange(data.shape[0])\n"
        )
        jobs.import_plugin(plugin)
        options = BARE | {"detectors": ["mine"], "threats": ["random:level=0.1"]}
        found.append(figure(rcf.stress(["popular"], data, tmp_path, **options), "detection_auc"))
    assert found == [1, 0]


def test_a_failed_run_is_shown_as_failed(data, tmp_path):
    class Fragile(rcf.METHODS["popular"]):
        def phases(self, data):
            assert data.shape[0] < 307
            return super().phases(data)

    done = rcf.stress(
        {"fragile": Fragile}, data, tmp_path, threats="mixed:kinds=random+popular", **BARE
    )
    [dataset] = done.protocols
    header, row = done.scorecard(dataset).grid
    assert (header[2], row[2]) == ("mixed:kinds=random+popular at 0.03", "failed")
    assert len(done.failures) == 1
