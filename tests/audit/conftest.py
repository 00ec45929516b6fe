from dataclasses import dataclass

import pytest


@dataclass(frozen=True)
class Audited:
    run: pytest.RunResult
    result: dict | None

    def function(self, name):
        (record,) = [r for r in self.result["functions"] if r["name"].endswith(name)]
        return record


@pytest.fixture
def audit(pytester):
    """Runs an audit of the pytester directory in this process."""

    def run(*arguments):
        results = []

        class Spy:
            def pytest_sessionfinish(self, session):
                plugins = session.config.pluginmanager.get_plugins()
                results.extend(p.result for p in plugins if type(p).__name__ == "Auditor")

        outcome = pytester.runpytest_inprocess(
            "--attn-audit", "-p", "no:randomly", *arguments, plugins=[Spy()]
        )
        return Audited(outcome, results[0] if results else None)

    with pytest.MonkeyPatch.context() as patch:
        # A test file that is rewritten within a second would be read from its stale bytecode.
        patch.setattr("sys.dont_write_bytecode", True)
        yield run
