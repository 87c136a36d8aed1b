import json
import re

import filelock
import pytest

import rcf_jax as rcf
from rcf_jax.training import loop


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_figures_are_those_of_fit_and_evaluate(data, split, tmp_path):
    run = rcf.run("ease", split, tmp_path, cutoffs=[5], refit=True)
    model = rcf.fit("ease", split.train, validation=split.validation, refit=True)
    record = json.loads((tmp_path / "metrics.json").read_text())
    assert record["test"] == rcf.evaluate(model, split, 5).summary
    assert record["settings"] == {"penalty": model.method.penalty}
    assert (record["protocol"], record["data"]["fingerprint"]) == (
        split.protocol,
        data.fingerprint(),
    )
    lists = rcf.restore(run.folder / "model").recommend(k=160)
    assert len(lists) == 300 * 160 - len(data)
    assert lists.merge(data.to_frame(), on=["user", "item"]).empty


def test_a_finished_run_is_only_tested_again(split, tmp_path, monkeypatch):
    first = rcf.run("ease", split, tmp_path, cutoffs=[5]).result.summary
    monkeypatch.delattr(loop, "train")
    second = rcf.run("ease", split, tmp_path, cutoffs=[5, 7]).result.summary
    assert first.items() < second.items()


def test_an_interrupted_search_keeps_its_trials(split, tmp_path, monkeypatch, same_weights):
    unbroken, train, calls = rcf.run("ease", split, tmp_path / "unbroken").model, loop.train, []

    def third_fails(*arguments, **options):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return train(*arguments, **options)

    monkeypatch.setattr(loop, "train", third_fails)
    with pytest.raises(KeyboardInterrupt):
        rcf.run("ease", split, tmp_path / "broken")
    resumed = rcf.run("ease", split, tmp_path / "broken").model
    same_weights(resumed.params, unbroken.params)
    assert resumed.training["trials"] == unbroken.training["trials"]
    assert len(calls) <= len(unbroken.training["trials"]) + 2


def test_the_default_folder_follows_the_job(split, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = [rcf.run("ease", split, penalty=penalty).folder for penalty in (9, "9.0", 10)]
    assert re.fullmatch(r"runs/ease-synthetic-\w{8}", folders[0].as_posix())
    assert folders[0] == folders[1] != folders[2]


def test_other_work_in_the_folder_is_refused_and_untouched(data, split, tmp_path):
    rcf.run("ease", split, tmp_path, penalty=9)
    before = contents(tmp_path)
    for cause, other, options in [
        ("penalty", split, {"penalty": 10}),
        ("seed", split, {"penalty": 9, "seed": 1}),
        ("data", rcf.split(data.take(data.rating > 1)), {"penalty": 9}),
        ("protocol", rcf.split(data, "random"), {"penalty": 9}),
        ("plug-in", split, {"penalty": 9, "code": [__file__]}),
    ]:
        with pytest.raises(rcf.InputError, match=cause):
            rcf.run("ease", other, tmp_path, **options)
    assert contents(tmp_path) == before


def test_a_strangers_files_are_never_overwritten(split, tmp_path):
    (tmp_path / "metrics.json").write_text("mine")
    with pytest.raises(rcf.InputError, match="no run of rcf-jax wrote"):
        rcf.run("popular", split, tmp_path)
    assert contents(tmp_path) == {tmp_path / "metrics.json": b"mine"}


def test_a_model_saved_over_the_runs_own_is_never_tested(data, split, tmp_path):
    rcf.run("popular", split, tmp_path)
    rcf.fit("popular", data).save(tmp_path / "model")
    with pytest.raises(rcf.InputError, match="not saved by this run"):
        rcf.run("popular", split, tmp_path)


def test_an_edited_method_with_no_file_is_another_job(split, tmp_path):
    def define(sign):
        space = {"__name__": "notebook", "Popular": rcf.METHODS["popular"]}
        body = "return super().scorer(dict(counts=signed(params['counts'])))"
        exec(f"def signed(x): return {sign}x", space)
        exec(f"class Mine(Popular):\n def scorer(self, params): {body}", space)
        return space["Mine"]

    first, again = (rcf.run(define("+"), split, tmp_path).result.summary for _ in range(2))
    assert first == again
    with pytest.raises(rcf.InputError, match="plug-in code"):
        rcf.run(define("-"), split, tmp_path)


def test_a_second_run_at_once_is_refused(split, tmp_path):
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(rcf.InputError, match="Another run"):
        rcf.run("popular", split, tmp_path)


def test_the_report_is_self_contained_and_escapes_ids(data, tmp_path):
    frame = data.to_frame().assign(item=lambda rows: "<script>" + rows["item"])
    rcf.run("multvae", rcf.split(rcf.load(frame)), tmp_path, latent=16, epochs=25, batch_size=32)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<svg" in page and "training loss" in page
    assert "&lt;script&gt;" in page and "<script" not in page
    assert not re.search(r'(src|href)="[^#]', page)
