"""One file's way from a diff to a run that is applied. Its steps block, so they go on a thread."""

import contextlib
import hashlib
import os
from pathlib import Path
from typing import Any

from gpuplan_engine.agent import policies
from gpuplan_engine.agent.policies import Policy
from gpuplan_engine.api import CancelToken, GpuplanError, InputError, agent
from gpuplan_engine.review.patching import patched
from gpuplan_engine.schema.agent import (
    ApplyRequest,
    Benchmark,
    PrepareRequest,
    Preview,
    RunReport,
    RunSummary,
    TrialRequest,
)
from gpuplan_engine.schema.common import Notice, OnProgress
from gpuplan_engine.schema.review import Finding

from ...handing.handout import Handout, as_argument
from .choices import Choice
from .code import bytes_seen
from .output import Output

_UNWRITTEN = ("prepared", "approved")


class Turn:
    """`diff` is set once. Every step first checks that the run still holds that very change."""

    def __init__(self, subject: Choice | RunSummary, *, recover: bool = True) -> None:
        """Edits that were taken in the tab are stored as a run only when a step needs one."""
        self.choice = subject if isinstance(subject, Choice) else None
        self._run_id = None if isinstance(subject, Choice) else subject.run_id
        self.project = None if isinstance(subject, Choice) else subject.project
        self._hashes: tuple[str, str] | None = None  # of the file on each side of the diff
        self._moved_on, self._recover = False, recover
        self.run: RunReport | None = None
        self.diff: str | None = None
        self.findings: tuple[Finding, ...] = self.choice.findings if self.choice else ()
        self.notices: tuple[Notice, ...] = ()
        self.output = Output()
        self._chosen: Policy | None = None  # None leaves it to the plan
        self._planned = Policy(policies.VALIDATION)

    @property
    def path(self) -> str:
        if self.choice:
            return self.choice.path
        return os.path.join(self.run.project or "", self.run.path) if self.run else ""

    @property
    def stale(self) -> bool:
        """Whether the file has changed under a diff that is not applied yet."""
        if self.run:
            return self.run.state in _UNWRITTEN and self.run.file != "original"
        return self._moved_on

    @property
    def unwritten(self) -> bool:
        return self.run is None or self.run.state in _UNWRITTEN

    @property
    def steps(self) -> tuple[str, ...]:
        """Nothing goes forward without a diff on screen."""
        if self.run is None:
            return ("prepare", "trial", "approve") if self.diff and not self.stale else ()
        barred = ("trial", "approve", "apply") if self.stale or not self.diff else ()
        return tuple(step for step in self.run.next_steps if step not in barred)

    @property
    def folder(self) -> str:
        """Where tests run: the working folder if that is in the project, or else its root."""
        here = os.path.realpath(os.curdir)
        root = self.project
        return here if root is None or Path(here).is_relative_to(root) else root

    @property
    def policy(self) -> Policy:
        if self._chosen is None and self.run and self.run.policy:
            return Policy(self.run.policy, self.run.policy_percent)
        return self._chosen or self._planned

    @property
    def asks_to_keep(self) -> bool:
        return self.policy.name == policies.MANUAL

    @property
    def left_its_test(self) -> bool:
        """Whether it was applied or tested before it was taken up here. No test comes with it."""
        if self.choice or self.run is None:
            return False
        tried = self.run.trial.checks if self.run.trial else ()
        return bool(self.run.backup) or any(check.name == "test" for check in tried)

    @property
    def savable(self) -> bool:
        return bool(self.run and (self.run.trial or self.run.checks))

    def choose(self, policy: Policy) -> bool:
        """Whether the run was left: to ask less than its plan takes a new run, and its approval."""
        leaves = self.run is not None and policy.asks_less_than(self._planned)
        if leaves:
            if self.choice is None:
                message = f"This run binds {self._planned}, and {policy} asks less."
                raise InputError("weaker-policy", message, "Take the edits again, as a new run.")
            self.run = self._run_id = None
        self._chosen = policy
        return leaves

    def _policy_fields(self) -> dict[str, Any]:
        name, percent = self.policy.name, self.policy.percent
        figure = "min_speedup_percent" if name == policies.SPEEDUP else "max_regression_percent"
        return {"policy": name, figure: percent}

    def look(self) -> None:
        """Reads the diff the first time, and how things stand every time."""
        if self._run_id:
            run = agent.show_run(
                self._run_id, diff=self._hashes is None, project=self.project, recover=self._recover
            )
            self.run = run
            if self._hashes is None:
                self.diff, self.findings = run.diff, run.findings
                if run.policy and not run.checks:  # after an apply, it is that apply's
                    self._planned = Policy(run.policy, run.policy_percent)
                self._hashes = run.before_sha256, run.after_sha256
        elif choice := self.choice:
            data = bytes_seen(choice.path, choice.sha256)
            self._moved_on = data is None
            if data is not None and self._hashes is None:
                patch = patched(choice.path, data, choice.ids)
                self.diff, self.notices = patch.diff, patch.notices
                self._hashes = patch.before_sha256, hashlib.sha256(patch.after).hexdigest()

    def look_after_failure(self) -> None:
        """The step's own error is the one to tell."""
        with contextlib.suppress(GpuplanError):
            self.look()

    def stored(self) -> RunReport:
        """The run as it stands. It is prepared now, if it has not been."""
        if self._run_id is None and (choice := self.choice):
            request = PrepareRequest(
                path=choice.path,
                finding_ids=choice.ids,
                sha256=choice.sha256,
                **self._policy_fields(),
            )
            self.run, self._planned = agent.prepare_run(request), self.policy
            self._run_id, self.project = self.run.run_id, self.run.project
        else:
            self.look()
        if self.run is None or (self.run.before_sha256, self.run.after_sha256) != self._hashes:
            message = "The run does not hold the diff that is on screen."
            raise InputError("plan-changed", message, "Press Esc, and open it again.")
        return self.run

    def trial(
        self,
        test: str | None,
        benchmark: Benchmark | None,
        compare: bool,
        progress: OnProgress,
        cancel: CancelToken,
    ) -> RunReport:
        if compare and not test:
            raise InputError("bad-command", "Comparing needs a test command.", "c sets one.")
        run_id = self.stored().run_id
        request = TrialRequest(
            run_id=run_id,
            test=test,
            compare=compare,
            benchmark=benchmark,
            folder=self.folder,
            project=self.project,
        )
        self._announce(test, "trial")
        return agent.trial_run(request, progress=progress, output=self.output.add, cancel=cancel)

    def approve(self, phrase: str) -> RunReport:
        return agent.approve_run(self.stored().run_id, phrase, project=self.project)

    def apply(
        self,
        test: str | None,
        benchmark: Benchmark | None,
        progress: OnProgress,
        cancel: CancelToken,
    ) -> RunReport:
        run_id = self.stored().run_id
        if self.policy.floor is not None and benchmark is None:
            message = f"{self.policy} needs a benchmark command, so nothing was written."
            raise InputError("no-benchmark", message, "b sets one.")
        request = ApplyRequest(
            run_id=run_id,
            test=test,
            benchmark=benchmark,
            folder=self.folder,
            project=self.project,
            **self._policy_fields(),
        )
        self._announce(test, "apply")
        return agent.apply_run(request, progress=progress, output=self.output.add, cancel=cancel)

    def save(self) -> RunReport:
        return agent.save_run(self.stored().run_id, project=self.project)

    def accept(self) -> RunReport:
        return agent.accept_run(self.stored().run_id, project=self.project)

    def reject(self) -> RunReport:
        return agent.reject_run(self.stored().run_id, project=self.project)

    def roll_back(self, *, force: bool) -> RunReport:
        return agent.rollback_run(self.stored().run_id, force=force, project=self.project)

    def handout(self, *, finished: bool) -> Handout:
        """Edits that are not stored yet are named one by one, in a command that stores nothing."""
        if run := self.run:
            words = ["gpuplan", "agent", "show-plan", run.run_id]
            return Handout(words, run if finished else None)
        if self.choice is None or self.diff is None or self.stale:
            raise InputError("no-run", "There is no diff here to copy or save.", "")
        path = self.choice.path
        words = ["gpuplan", "agent", "optimize", as_argument(path)]
        words += [word for each in self.choice.ids for word in ("--finding", each)]
        shown = Preview(path=path, diff=self.diff, findings=self.findings, notices=self.notices)
        return Handout(words, shown)

    def _announce(self, test: str | None, where: str) -> None:
        if test:
            self.output.add(f"{where} $ {test}", "bold")
