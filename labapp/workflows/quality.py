"""The one place where a failed quality assessment becomes an error."""

from calibration.quality.assessment import Assessment
from labapp.errors import QualityError


def require_passed(assessment: Assessment, force: bool = False) -> None:
    """Raise `QualityError` with the cause if `assessment` failed, unless `force` is set."""
    if assessment.failure and not force:
        raise QualityError(assessment.failure)
