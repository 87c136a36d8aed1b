import dataclasses

import numpy as np
import pytest

import rcf_jax as rcf
from rcf_jax.studies import search
from rcf_jax.studies.presets import Preset, with_preset
from rcf_jax.training import loop
from rcf_jax.training.phases import sweeps


class Blend(rcf.METHODS["ease"]):
    """EASE's scorer on co-occurrence, drowned in `noise`. It diverges above a noise of 40."""

    penalty: float = 1.0
    noise: float = rcf.setting(5.0, search=(0.1, 1000))
    epochs: int = rcf.setting(6, search=(3, 9))
    shape: tuple[int, ...] = rcf.setting((), search=[(1,), (2, 2)])
    unused: float | None = None

    def phases(self, data):
        together = (data.positives.T @ data.positives).toarray()
        noise = np.random.default_rng(0).normal(0, self.noise, together.shape)
        weights = np.float32(together + (noise if self.noise < 40 else np.nan))
        return [
            sweeps(name, lambda *_: {"weights": weights}, epochs=epochs)
            for name, epochs in (("first", 1), ("second", self.epochs))
        ]


def outcomes(tuning):
    return [(t.state, t.validation, Blend(**t.settings)) for t in tuning.trials]


@pytest.fixture(scope="module")
def searched(split, tmp_path_factory):
    return rcf.tune(Blend, split, tmp_path_factory.mktemp("blend"), trials=20, unused=None)


def test_it_starts_from_what_fit_chooses_and_reports_a_true_score(split, tmp_path):
    tuning = rcf.tune("ease", split, tmp_path, trials=4)
    default = rcf.fit("ease", split.train, validation=split.validation)
    assert tuning.trials[0].settings == default.method.settings
    method, _ = with_preset(None, tmp_path / "preset.toml", {})
    model = rcf.fit(method, split.train, validation=False)
    score = rcf.evaluate(model, split, 100, on="validation").summary["ndcg@100"]
    assert tuning.preset.found["validation"] == pytest.approx(score)
    assert score >= default.training["validation"]
    assert str(tmp_path) not in (tmp_path / "preset.toml").read_text()


def test_bad_trials_are_pruned_or_fail_and_the_best_is_kept(searched):
    assert {trial.state for trial in searched.trials} == {"finished", "pruned", "failed"}
    assert all((t.state == "failed") == (t.settings["noise"] >= 40) for t in searched.trials)
    assert all(3 <= trial.settings["epochs"] <= 9 for trial in searched.trials)
    assert searched.preset.found["validation"] == max(t.validation or 0 for t in searched.trials)
    assert with_preset(Blend, searched.folder / "preset.toml", {})[0] == searched.method


def test_a_broken_and_extended_search_without_test_rows_is_the_same(
    searched, split, tmp_path, monkeypatch
):
    blind, train, calls = dataclasses.replace(split, test=None), loop.train, []

    def third_is_killed(*arguments, **options):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return train(*arguments, **options)

    monkeypatch.setattr(loop, "train", third_is_killed)
    with pytest.raises(KeyboardInterrupt):
        rcf.tune(Blend, blind, tmp_path, trials=5)
    assert outcomes(rcf.tune(Blend, blind, tmp_path, trials=20)) == outcomes(searched)
    assert len(calls) == 21


def test_fixed_settings_stay_and_the_budget_ends_the_search(split, tmp_path):
    tuning = rcf.tune(Blend, split, tmp_path / "fixed", trials=3, epochs=6)
    assert all("epochs" not in trial.settings for trial in tuning.trials)
    assert tuning.preset.settings["epochs"] == 6
    assert len(rcf.tune(Blend, split, tmp_path / "brief", seconds=1e-6).trials) == 1


def test_pruning_compares_like_stages():
    rivals = [search.Trial({}, "finished", 9, [("a", 0.5, 1), ("b", 0.5, 5), ("b", 1, 9)], 0)] * 4
    assert search.is_hopeless([("b", 0.6, 4)], rivals)
    for point in [("a", 0.6, 4), ("b", 0.6, 5), ("b", 0.2, 0), ("b", 1, 0)]:
        assert not search.is_hopeless([point], rivals)


def test_mistakes_leave_the_disk_as_it_was(split, tmp_path):
    notes, preset = tmp_path / "notes.toml", tmp_path / "ease.toml"
    notes.write_text("mine = 1")
    Preset("ease", {"penalty": 3}, {}).write(preset)
    for message, options in [
        ("no setting left", {"penalty": 9}),
        ("at least 1", {"trials": 0}),
        ("not a preset", {"preset": notes}),
    ]:
        with pytest.raises(rcf.InputError, match=message):
            rcf.tune("ease", split, tmp_path / "out", **options)
    with pytest.raises(rcf.InputError, match="a preset of ease"):
        with_preset("ials", preset, {})
    assert set(tmp_path.iterdir()) == {notes, preset}
