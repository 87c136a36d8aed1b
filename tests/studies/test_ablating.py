import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rcf_jax as rcf
from rcf_jax.corruption import threat_of
from rcf_jax.data.splits import hold_out_some


def figures(done, noise, measure):
    rows = done.results[(done.results["noise"] == noise) & (done.results["measure"] == measure)]
    return rows.set_index("variant")


@pytest.mark.parametrize("refit", [False, True])
def test_differences_are_paired_on_the_validation_rows(refit, data, tmp_path):
    class Damped(rcf.METHODS["ease"]):
        parts = {"penalty": {"penalty": 0.1}}  # noqa: RUF012

    done, split = (
        rcf.ablate(Damped, data, tmp_path, seeds=1, refit=refit),
        rcf.split(data, "holdout"),
    )
    held = hold_out_some(split.train, 0)

    def by_user(**settings):
        model = rcf.fit("ease", held.history, validation=held, refit=refit, **settings)
        scores = model.history.positives @ np.asarray(model.params["weights"])
        scores[split.train.user, split.train.item] = -np.inf
        hits = np.take_along_axis(split.validation.seen.toarray(), np.argsort(-scores)[:, :10], 1)
        return hits.max(axis=1)[np.intersect1d(split.validation.user, split.train.user)]

    whole, without, found = by_user(), by_user(penalty=0.1), figures(done, "clean", "hr@10")
    np.testing.assert_allclose(found["mean"], [whole.mean(), without.mean()], 1e-5)
    test, row = stats.ttest_rel(without, whole), found.loc["without penalty"]
    interval = row["difference"] + np.array([-1, 1]) * row["difference_margin"]
    np.testing.assert_allclose(interval, test.confidence_interval(), 1e-4)
    assert row["p_holm"] == pytest.approx(test.pvalue, rel=1e-3)
    assert "↓" in dict(done.tables)["clean"][2][2]


def test_a_given_setting_goes_with_the_part_that_uses_it(data, tmp_path):
    class Damped(rcf.METHODS["popular"]):
        parts = {"damping": {"damped": False}}  # noqa: RUF012
        damped: bool = True
        amount: float = 1.0

        @property
        def idle_settings(self):
            return {} if self.damped else {"amount": "without damped"}

    done = rcf.ablate(Damped(amount=2), data, tmp_path, seeds=1)
    assert figures(done, "clean", "hr@10").loc["without damping", "difference"] == 0


def test_noise_reaches_training_alone_and_test_rows_nothing(rarity, split, tmp_path, trainings):
    def run(test):
        data = rcf.load(split.train.to_frame(), validation=split.validation.to_frame(), test=test)
        return data, rcf.ablate(
            rarity, data, tmp_path, threats=["false_positives"], seeds=2, refit=True
        )

    data, done = run(split.test.to_frame())
    assert len(trainings) == 2 * 2 * 2
    noisy = threat_of("false_positives").apply(rcf.split(data).train, 1).data
    assert trainings[-1].fingerprint() == noisy.fingerprint()
    aucs = figures(done, "false_positives", "row_auc")
    assert aucs.loc["whole", "mean"] > 0.55 and aucs.loc["without counting", "mean"] == 0.5
    assert aucs.loc["without counting", "difference"] == pytest.approx(0.5 - aucs["mean"].iloc[0])
    assert figures(done, "clean", "row_auc").empty
    pd.testing.assert_frame_equal(run(split.test.to_frame()[:20])[1].results, done.results)
    assert len(trainings) == 2 * 2 * 2


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("ease", {}, "ease declares no parts"),
        ("rarity", {"parts": ["countin"]}, "Did you mean 'counting'"),
        ("rarity", {"threats": ["bandwagon"]}, "is an attack"),
        ("rarity", {"threats": ["redrawn"]}, "bears on none"),
        ("rarity", {"floor": False}, "Unknown option 'floor'"),
    ],
)
def test_mistakes_are_found_first(method, options, message, rarity, data, tmp_path):
    with pytest.raises(rcf.InputError, match=message):
        rcf.ablate(method, data, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_command_on_ratings(binary, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import rcf_jax as rcf\n"
        "@rcf.register('mine')\n"
        "class Mine(rcf.METHODS['bias']):\n"
        "    parts = {'biases': {'shrinkage': 1e9}}\n"
    )
    flags = "--plugin=mine.py", "--model=mine", "--threats=redrawn", "--seeds=2", "--workdir=out"
    done = binary(
        "ablate", "--dataset=synthetic:users=300,items=160,rows=5000", *flags, cwd=tmp_path
    )
    assert "without biases" in done.stdout and "RMSE" in done.stdout
    results = pd.read_csv(tmp_path / "out" / "results.csv").query("variant != 'whole'")
    assert results["noise"].tolist() == ["clean", "redrawn"] and (results["difference"] > 0).all()
