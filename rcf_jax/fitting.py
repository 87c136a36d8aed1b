"""From rows to a fitted model: choose on validation, then learn from everything if asked."""

import dataclasses
import functools
import itertools
import json
import logging
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Self

import jax

from rcf_jax import files
from rcf_jax.data import splits
from rcf_jax.data.interactions import Interactions
from rcf_jax.errors import InputError
from rcf_jax.evaluation.validation import Goal, Judge, judge_of
from rcf_jax.evaluation.weighing import best_weights
from rcf_jax.methods.blend import Blend
from rcf_jax.methods.method import Method, method_of
from rcf_jax.serving.model import Model
from rcf_jax.settings import Settings, is_open, rounded, setting
from rcf_jax.training import hosts, loop, monitoring
from rcf_jax.training.checkpoints import Checkpoints
from rcf_jax.training.phases import Phase
from rcf_jax.training.progress import progress_bar

_log = logging.getLogger("rcf_jax")

_MAX_MOVES = 6


def fit(
    method: str | Method | type[Method],
    data: Interactions,
    *,
    validation: Interactions | Literal[False] | None = None,
    seed: int = 0,
    refit: bool | Interactions = False,
    progress: bool = True,
    **settings: Any,
) -> Model:
    """Trains a method.

    Args:
        method: A registered name, or a `Method` of your own.
        data: The training rows.
        validation: The rows on which the stopping point and any open settings are chosen. By
            default they are those that came with `data`, or else a tenth of it, and the model then
            learns from them too. With False nothing is chosen, and all `epochs` are run.
        seed: Decides every random choice.
        refit: After choosing, train again on `data` plus `validation`, or on the rows given here.
        progress: Whether to show a progress bar.
        **settings: The method's settings.
    """
    return Trainer(seed=seed, progress=progress).fit(
        method_of(method, settings), data, validation, refit
    )


class Chosen(NamedTuple):
    """A method with no setting left open, its training, and the settings that were tried."""

    method: Method
    trained: loop.Trained
    trials: list[dict[str, Any]]


class Trainer(Settings):
    """`fit`, able to resume from a folder that its caller keeps for this one job.

    `watch` is called after every epoch, and may raise to end the training. `curves` is a folder
    for TensorBoard, in which each training of the job is a run.
    """

    seed: int = setting(0, at_least=0, below=2**32)
    progress: bool = True
    folder: files.Path | None = None
    curves: files.Path | None = None
    watch: Callable[[loop.Epoch], None] | None = None

    def fit(
        self,
        method: Method,
        data: Interactions,
        validation: Interactions | Literal[False] | None,
        refit: bool | Interactions,
    ) -> Model:
        if not isinstance(data, Interactions):
            is_split = isinstance(data, splits.Split)
            remedy = "Pass split.train" if is_split else "Pass it to rcf.load first"
            raise InputError(f"Cannot fit on a {type(data).__name__}. {remedy}.")
        if not data.positives.nnz:
            raise InputError(f"{data.name} has no rows to learn from. Use more data.")
        if validation is None and data.given is not None:
            validation = data.given.validation
            refit = refit or validation is not None
        data, suited = data.take(slice(None)), method.suited_to(data)
        stops_early = any(phase.keep == "best" for phase in suited.phases(data))
        train, held, final = _roles(data, validation, refit, self.seed)
        judge = None if held is None else judge_of(method, held)
        if not judge or not (method.search_steps or stops_early or isinstance(method, Blend)):
            trained = self.train("fit", suited, final or train)
            record = self._record(method, trained, [], refitted=False)
            return Model(suited, trained.params, final or train, record)

        suited, trained, trials = self.choose(method, train, judge)
        record = self._record(method, trained, trials, refitted=final is not None)
        if final is not None:
            stops = trained.stops
            del trained  # frees the first model's memory
            trained = self.train("refit", suited, final, stops=stops)
        return Model(suited, trained.params, final or train, record)

    def replay(self, method: Method, stops: Sequence[int], data: Interactions) -> Model:
        """Trains on `data` with the settings and the `stops` of an earlier model."""
        trained = self.train("refit", method, data, stops=stops)
        return Model(method, trained.params, data, self._record(method, trained, [], True))

    def validate(
        self, method: Method, data: Interactions, validation: splits.HeldOut
    ) -> tuple[Method, loop.Trained]:
        """What `fit` would choose and train, with a score even if there is nothing to choose."""
        judge = judge_of(method, validation)
        assert judge is not None
        return self.choose(method, data, judge)[:2]

    def choose(self, method: Method, data: Interactions, judge: Judge) -> Chosen:
        """Climbs along each open setting in turn. A resumed run skips the trials it has scored."""
        if isinstance(method, Blend):
            return self._choose_blend(method, data, judge)
        steps, sign = method.search_steps, Goal.of(method).sign
        ledger = self.folder and self.folder / "trials.json"
        trials = json.loads(ledger.read_text()) if ledger and ledger.exists() else []
        best: dict[Method, loop.Trained] = {}

        def score(candidate: Method) -> float:
            """Higher is better."""
            candidate = candidate.suited_to(data)
            values = {name: getattr(candidate, name) for name in steps}
            for trial in trials:
                if trial["settings"] == values:
                    return sign * trial["validation"]
            stage = f"trial-{len(trials) + 1}"
            trained = self.train(stage, candidate, data, judge)
            assert trained.score is not None
            if all(sign * (trained.score - trial["validation"]) > 0 for trial in trials):
                best.clear()
                best[candidate] = trained
            trials.append({"settings": values, "validation": trained.score})
            tried = ", ".join(f"{name}={value:g}" for name, value in values.items())
            _log.info("%s with %s: validation %.4f", method.name, tried, trained.score)
            if ledger:
                hosts.once(_close_trial, ledger, trials, stage)
            return sign * trained.score

        for name, step in steps.items():
            start = method.replace(**{name: getattr(method.suited_to(data), name)})
            method = _climb(start, name, step, score)
        method = method.suited_to(data)
        return Chosen(method, best.get(method) or self.train("fit", method, data, judge), trials)

    def _choose_blend(self, given: Blend, data: Interactions, judge: Judge) -> Chosen:
        """Each member is chosen as it would be alone, and then the weights."""
        blend = given.replace(members=given.members_for(data))
        members, trainings, tried = zip(
            *(self._of(name).choose(each, data, judge) for name, each in blend.by_label.items()),
            strict=True,
        )
        trials = [
            trial | {"settings": {f"{label} {name}": at for name, at in trial["settings"].items()}}
            for label, own in zip(blend.by_label, tried, strict=True)
            for trial in own
        ]
        blend = blend.replace(members=members)
        trained = _joined(blend, trainings)
        if is_open(blend.weights):
            blend = blend.replace(weights=hosts.agreed(best_weights(blend, trained.params, judge)))
        score = hosts.agreed(judge(blend.scorer(trained.params)))
        shown = ", ".join(map("{} {:.2g}".format, blend.by_label, blend.weights))
        _log.info("%s of %s: validation %.4f", blend.name, shown, score)
        return Chosen(blend, dataclasses.replace(trained, score=score), trials)

    def _train_blend(
        self, stage: str, blend: Blend, data: Interactions, stops: Sequence[int] | None
    ) -> loop.Trained:
        left, trainings = iter(stops or ()), []
        for label, member in blend.by_label.items():
            own = stops and list(itertools.islice(left, len(member.phases(data))))
            trainings.append(self._of(label).train(stage, member, data, stops=own))
        return _joined(blend, trainings)

    def _of(self, member: str) -> Self:
        """The trainer of a blend's member, which has folders of its own."""
        return self.replace(
            folder=self.folder and self.folder / member, curves=self.curves and self.curves / member
        )

    def train(
        self,
        stage: str,
        method: Method,
        data: Interactions,
        judge: Judge | None = None,
        stops: Sequence[int] | None = None,
    ) -> loop.Trained:
        """One run of the loop, or one for each member of a blend."""
        if isinstance(method, Blend):
            return self._train_blend(stage, method, data, stops)
        with (
            progress_bar(f"{method.name} {stage}", self.progress) as show,
            monitoring.curves(self.curves and self.curves / stage) as plot,
        ):

            def report(phase: Phase, epoch: loop.Epoch) -> None:
                show(phase, epoch)
                plot(epoch)
                if self.watch:
                    self.watch(epoch)

            return loop.train(
                method.phases(data),
                functools.partial(method.init, data),
                data,
                jax.random.key(self.seed),
                validate=(lambda params: judge(method.scorer(params))) if judge else None,
                sign=Goal.of(method).sign,
                stops=stops,
                checkpoints=Checkpoints(self.folder / stage) if self.folder else None,
                report=report,
            )

    def _record(
        self, method: Method, trained: loop.Trained, trials: list[Any], refitted: bool
    ) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "validation_metric": Goal.of(method).metric,
            "validation": trained.score,
            "stops": list(trained.stops),
            "refitted": refitted,
            "trials": trials,
            "curve": [epoch._asdict() for epoch in trained.curve],
        }


def _joined(blend: Blend, trainings: Sequence[loop.Trained]) -> loop.Trained:
    """The members' trainings as one, whose phases are theirs in turn."""
    by_label = dict(zip(blend.by_label, trainings, strict=True))
    curve = (
        epoch._replace(phase=f"{label} {epoch.phase}")
        for label, each in by_label.items()
        for epoch in each.curve
    )
    stops = tuple(stop for each in trainings for stop in each.stops)
    return loop.Trained({label: x.params for label, x in by_label.items()}, stops, None, (*curve,))


def _close_trial(ledger: files.Path, trials: list[Any], stage: str) -> None:
    ledger.parent.mkdir(parents=True, exist_ok=True)
    files.write_json(ledger, trials)
    files.remove_folder(ledger.parent / stage)


def _roles(
    data: Interactions,
    validation: Interactions | Literal[False] | None,
    refit: bool | Interactions,
    seed: int,
) -> tuple[Interactions, splits.HeldOut | None, Interactions | None]:
    """The rows to train on first, to validate on, and to train on again at the end."""
    final = refit if isinstance(refit, Interactions) else None
    if validation is False:
        return data, None, final
    if validation is None:
        held = splits.hold_out_some(data, seed)
        return held.history, held, final or data
    if not isinstance(validation, Interactions):
        raise InputError("validation must be rows, False or None. Pass split.validation.")
    if isinstance(validation, splits.HeldOut) and validation.is_test:
        raise InputError("Nothing may be chosen on the test rows. Pass split.validation.")
    if not isinstance(validation, splits.HeldOut):
        rows = validation.renumbered(data.user_ids, data.item_ids).replace(
            min_rating=data.min_rating
        )
        validation = splits.HeldOut.of(rows.take(rows.is_positive), data)
    history = validation.history
    if history.item_ids != data.item_ids or history.user_ids != data.user_ids:
        raise InputError("validation comes from a split of other data. Use one split for both.")
    unmasked = validation.take(~history.has_pairs(validation))
    if data.has_pairs(unmasked).any() or (len(validation) and not len(unmasked)):
        raise InputError("The validation rows are among the training rows. Fit on split.train.")
    if final is None and refit:
        final = data.union(history).union(validation.originals or validation)
    return data, validation, final


def _climb(method: Method, name: str, step: float, score: Callable[[Method], float]) -> Method:
    """Multiplies a setting by `step` while that helps; if it never does, divides instead."""
    start, best = getattr(method, name), method
    for direction in (1, -1):
        for move in range(1, _MAX_MOVES + 1):
            value = rounded(start * step ** (direction * move))
            candidate = method.replace(
                **{name: max(round(value), 1) if type(start) is int else value}
            )
            if score(best) >= score(candidate):
                break
            best = candidate
        if best is not method:
            break
    return best
