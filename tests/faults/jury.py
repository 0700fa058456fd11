"""The suite's own tests of a unit, run again and again in one pytest session."""

import signal
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import pytest

from quantloom.errors import CheckFailed, InputError
from tests.faults.substitute import OtherDesign, Substitute

_VERDICTS = (AssertionError, CheckFailed, InputError, pytest.fail.Exception)
"""A host refuses hardware that describes itself wrongly.

Any other exception, such as that of a killed simulator, says nothing of the design.
"""
_ENDLESS = "did not end"


class Jury:
    """The tests that CI runs on the substitute's unit in the native simulator."""

    def __init__(self, substitute: Substitute) -> None:
        self._substitute = substitute
        self.seconds: dict[pytest.Item, float] = {}
        """Those tests, and what each took on the substitute as it came."""
        self._catches: Counter[pytest.Item] = Counter()

    def sit(self, files: Sequence[Path], work: Callable[[], object] = lambda: None) -> None:
        """Find the tests in `files`, require that all pass, and then call `work`."""
        self._work, self._error = work, None
        options = ["-m", "not slow", "-p", "no:terminal", "-p", "no:cacheprovider", "-s"]
        with self._substitute.in_place():
            status = pytest.main([*map(str, files), *options], plugins=[self])
        if self._error:
            raise self._error
        if status == pytest.ExitCode.INTERRUPTED or not self.seconds:
            raise CheckFailed(f"pytest did not run the tests of {self._substitute.unit.name}")

    def first_to_fail(self) -> str | None:
        """Name a test that fails now. Those that are quick and have caught much go first."""
        for test in sorted(self.seconds, key=lambda t: self.seconds[t] / (1 + self._catches[t])):
            if failure := self._run_in_time(test).excinfo:
                if not failure.errisinstance(_VERDICTS):
                    raise failure.value
                self._catches[test] += 1
                return test.nodeid + f" {_ENDLESS}" * (str(failure.value) == _ENDLESS)
        return None

    def _run(self, test: pytest.Item) -> pytest.CallInfo[None]:
        test.ihook.pytest_runtest_protocol(item=test, nextitem=None)
        return self._call

    def _run_in_time(self, test: pytest.Item) -> pytest.CallInfo[None]:
        """A fault may make a test endless, which fails CI too."""
        signal.signal(signal.SIGALRM, lambda *_: pytest.fail(_ENDLESS))
        signal.alarm(round(60 + 10 * self.seconds[test]))
        try:
            return self._run(test)
        finally:
            signal.alarm(0)

    def _select(self, tests: Sequence[pytest.Item]) -> None:
        for test in tests:
            runs_before = self._substitute.runs
            call = self._run(test)
            if call.excinfo is None and self._substitute.runs > runs_before:
                self.seconds[test] = call.duration
            elif call.excinfo and not call.excinfo.errisinstance(OtherDesign):
                raise CheckFailed(f"{test.nodeid} fails with no fault: {call.excinfo.exconly()}")

    def pytest_configure(self, config: pytest.Config) -> None:
        config.option.tbstyle = "native"  # The others parse source files for every failure.

    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        if call.when == "call" or call.excinfo:
            self._call = call

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        try:
            if not session.testsfailed:  # which counts files that could not be imported
                self._select(session.items)
                self._work()
        except Exception as error:  # pytest would swallow it, so `sit` raises it again.
            self._error = error
        return True
