"""Checking that a data set numbers its classes as a trained decoder's training data did."""

from collections.abc import Collection
from math import comb

from calibration.errors import DataError

_MIN_SUBSET_PROBABILITY = 0.03
_MIN_RANGE_FRACTION = 0.9


def require_matching_labels(labels: Collection[int], class_count: int) -> None:
    """Reject data that were labelled with another set of classes than the decoder's.

    A sample of the right data set may lack any classes. It is unlikely to lack exactly the highest ones, as a data
    set with fewer classes does.

    Parameters
    ----------
    labels : Collection[int]
        The distinct labels in the data.
    class_count : int
        The decoder predicts labels from 0 to `class_count - 1`.

    Raises
    ------
    DataError
        If a label is out of the decoder's range, or the labels cover only the start of that range.
    """
    label_range = max(labels) + 1
    if label_range > class_count or (
        label_range < _MIN_RANGE_FRACTION * class_count
        and comb(label_range, len(labels)) / comb(class_count, len(labels)) < _MIN_SUBSET_PROBABILITY
    ):
        raise DataError(
            f"The decoder predicts labels up to {class_count - 1}, but the data have labels up to {label_range - 1}, "
            "so their classes are not the same. Give --data that is labelled as its training data were."
        )
