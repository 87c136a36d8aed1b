import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats

import rcf_jax as rcf
from rcf_jax.evaluation import groups
from rcf_jax.metrics import exposure
from rcf_jax.reports import terminal

HOSTILE = "<script>\x1b[2J"


@pytest.fixture(scope="module")
def people(data):
    """The first 30 users have no row here."""
    number = np.arange(30, data.shape[0])
    return pd.DataFrame(
        {
            "user": np.array(data.user_ids.tolist())[number],
            HOSTILE: np.where(number % 3, "plain", HOSTILE),
            "height": 100.0 + number,
            "town": np.where(number < 100, "big", number.astype(str) + "th"),
            "unknown": np.where(number < 35, "rare", None),
        }
    )


@pytest.fixture(scope="module")
def holdout(data, people):
    return rcf.split(rcf.load(data.to_frame(), user_features=people), "holdout")


@pytest.fixture(scope="module")
def model(holdout):
    return rcf.fit("ease", holdout.train, validation=False)


def test_groups_agree_with_pandas_and_scipy(model, holdout, people):
    result = rcf.evaluate(model, holdout, [20, 5])
    found, users = result.by_group(), result.per_user.merge(people, "left", on="user")
    assert found["attribute"].unique().tolist() == [HOSTILE, "height", "town", "activity"]
    assert (found.groupby("attribute")["users"].sum() == len(users)).all()

    own = found[found["attribute"] == HOSTILE].set_index("group")
    expected = users["ndcg@5"].groupby(users[HOSTILE].fillna("(missing)"))
    for group, values in expected:
        margin = stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)
        figures = own.loc[group, ["users", "mean", "margin"]].tolist()
        assert figures == pytest.approx([len(values), values.mean(), margin])
    assert own["gap"].iloc[0] == pytest.approx(np.ptp(expected.mean()))

    labels = found.groupby("attribute")["group"].agg(list)
    assert labels["town"] == ["big", "(others)", "(missing)"]
    assert len(labels["height"]) == 6 and labels["height"][4].endswith(" and over")


@pytest.mark.parametrize("count", [3, 20, 60])
def test_nothing_of_a_few_people_is_reported(count):
    """Each column has two large groups, so that it is reported, and `count` people on their own."""
    number = np.arange(100)
    phones = 4155550123.0 + 1_234_567 * number
    alone = [f"person{x}@example.org" for x in range(count)]
    features = {
        "user": number.astype(str),
        "mail": alone + ["shared", None] * 50,
        "contacts": [[x] for x in alone] + [["shared"], [], None] * 34,
        "phone": [*phones[:count], *[0.0, None] * 50],
    }
    features = pa.table({name: cells[:100] for name, cells in features.items()})
    per_user = pd.DataFrame({"user": number.astype(str), "ndcg": number / 100})
    found = groups.audit(per_user, "ndcg", features)
    assert found["attribute"].unique().tolist() == ["mail", "contacts: shared", "phone"]
    assert (found.groupby("attribute")["users"].sum() == 100).all()
    assert found["mean"].isna().equals(found["users"] < 10)
    text = found.to_csv()
    assert "@" not in text and not any(f"{phone:.0f}" in text for phone in phones)


def test_a_group_with_no_hit_has_no_interval():
    per_user = pd.DataFrame({"activity": [1] * 12 + [9] * 12, "hr": [0] * 12 + [0, 1] * 6})
    assert groups.audit(per_user, "hr", None)["margin"].isna().tolist() == [True, False]


def test_new_ids_of_cold_rows_keep_their_attributes(data):
    split = rcf.split(data, "cold_rows")
    found = rcf.evaluate(rcf.fit("bias", split.train), split).by_group()
    assert "age" in set(found["attribute"]) and "0 rows" in set(found["group"])
    assert "(missing)" not in set(found["group"])


def test_a_planted_gap_is_found_and_corrected_for_the_attributes(model, holdout, people):
    result = rcf.evaluate(model, holdout, 5)
    group = result.per_user.merge(people, "left", on="user")[HOSTILE].fillna("(missing)")
    result.per_user["hr@5"] = np.random.default_rng(0).integers(3, size=len(group)) + (
        group == "plain"
    )
    tests = result.by_group("hr@5").groupby("attribute")["p_holm"].first()
    alone = stats.kruskal(*(values for _, values in result.per_user["hr@5"].groupby(group)))
    assert (
        tests[HOSTILE] == pytest.approx(4 * alone.pvalue, rel=1e-6, abs=0) and alone.pvalue < 1e-9
    )
    with pytest.raises(rcf.InputError, match="Unknown metric of users 'gini@5'"):
        result.by_group("gini@5")


def test_a_groups_rmse_is_over_its_rows(holdout, people):
    model = rcf.fit("mf", holdout.train, validation=False, epochs=1)
    rows = holdout.test.to_frame().merge(people, on="user").query("town == 'big'")
    known = model.with_history(holdout.validation)
    errors = known.predict(rows["user"], rows["item"]) - rows["rating"]
    [found] = rcf.evaluate(model, holdout).by_group().query("group == 'big'")["mean"]
    assert found == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-5)


def test_exposure_agrees_with_the_lists(model, holdout):
    result, items = rcf.evaluate(model, holdout, 5), holdout.data.item_ids.tolist()
    lists = model.with_history(holdout.validation).recommend(result.per_user["user"], 5)
    popularity = holdout.train.to_frame()["item"].value_counts().reindex(items, fill_value=0)

    def gini(weights):
        totals = weights.groupby(lists["item"]).sum().reindex(items, fill_value=0).to_numpy()
        return np.abs(totals - totals[:, None]).mean() / 2 / totals.mean()

    expected = {
        "gini@5": gini(lists["rank"] ** 0),
        "exposure_gini@5": gini(1 / np.log2(lists["rank"] + 1)),
        "popularity@5": popularity[lists["item"]].mean(),
        "tail_share@5": 1 - lists["item"].isin(popularity.nlargest(32).index).mean(),
    }
    assert {name: result.summary[name] for name in expected} == pytest.approx(expected)
    assert exposure.gini(np.array([0, 0, 1, 3])) == 0.625


def test_lists_among_negatives_have_no_exposure(data):
    split = rcf.split(data, negatives=20)
    assert "gini@5" not in rcf.evaluate(rcf.fit("popular", split.train), split, 5).summary


def test_a_run_reports_groups_as_text(holdout, tmp_path, capsys):
    run = rcf.run("popular", holdout, tmp_path)
    record = json.loads((tmp_path / "metrics.json").read_text())
    assert all(type(value) is float for value in record["test"].values())
    assert [x["mean"] for x in record["fairness"]["groups"]] == [*run.result.by_group()["mean"]]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page and "<script" not in page and "Exposure Gini" in page
    terminal.print_run(run.record, run.examples)
    assert "(missing)" in (shown := capsys.readouterr().out) and "\x1b" not in shown


def test_a_comparison_reports_each_variants_groups_and_exposure(holdout, tmp_path):
    done = rcf.compare(["popular", "itemknn"], holdout.data, tmp_path, seeds=1, protocol="holdout")
    result = rcf.evaluate(rcf.fit("popular", holdout.train), holdout, 10)
    own = done.fairness.query("variant == 'popular'")
    assert own.query("metric == 'gini@10'")["mean"].item() == result.summary["gini@10"]
    ours, theirs = (x.query("attribute == 'town'")["mean"] for x in (own, result.by_group()))
    assert ours.tolist() == pytest.approx(theirs.tolist())
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "NDCG@10 by group" in page and "Long-tail share@10" in page and "<script" not in page


def test_ml_1m_is_audited_by_gender_and_age(data_dir):
    split = rcf.split(rcf.load("ml-1m", data_dir=data_dir))
    found = rcf.evaluate(rcf.fit("popular", split.train), split, 10).by_group()
    assert sorted(found.query("attribute == 'gender'")["users"]) == [1709, 4331]
    assert len(found.query("attribute == 'age'")) == 7
