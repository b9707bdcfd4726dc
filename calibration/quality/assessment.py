"""The outcome of the quality gate, in one form for every kind of system."""

from dataclasses import dataclass


@dataclass(frozen=True)
class QualityTest:
    """One test of the quality gate.

    Attributes
    ----------
    name
        Identifier in snake case. It is stored with the cube.
    value
        The test statistic.
    threshold
        The value of the statistic at which the test starts to fail.
    failure
        The cause and the remedy if the test failed, otherwise None.
    """

    name: str
    value: float
    threshold: float
    failure: str | None = None

    @classmethod
    def at_most(cls, name: str, value: float, threshold: float, failure: str) -> QualityTest:
        """Return a test that fails with the message `failure` if `value` is above `threshold` or NaN."""
        return cls(name, float(value), float(threshold), None if value <= threshold else failure)

    @classmethod
    def at_least(cls, name: str, value: float, threshold: float, failure: str) -> QualityTest:
        """Return a test that fails with the message `failure` if `value` is below `threshold` or NaN."""
        return cls(name, float(value), float(threshold), None if value >= threshold else failure)


@dataclass(frozen=True)
class Assessment:
    """What the quality gate found for one cube.

    Attributes
    ----------
    tests
        The tests that ran, the most specific one first.
    corrections
        One sentence for each correction that was applied and each assumption that was made.
    spectral_resolution_nm
        Full width at half maximum of a narrow line after this operator and decoder; None without wavelengths.
    """

    tests: tuple[QualityTest, ...] = ()
    corrections: tuple[str, ...] = ()
    spectral_resolution_nm: float | None = None

    @property
    def failure(self) -> str | None:
        """The message of the first test that failed, or None if all passed."""
        return next((test.failure for test in self.tests if test.failure), None)

    def describe(self) -> dict[str, object]:
        """Return the entries that `--json` and `info` show for a cube."""
        return {
            "doubtful": self.failure is not None,
            **({"doubt": self.failure} if self.failure else {}),
            "spectral_resolution_nm": self.spectral_resolution_nm,
            "corrections": list(self.corrections),
        }
