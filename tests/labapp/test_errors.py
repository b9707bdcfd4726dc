import pickle
import threading

import numpy as np
import pytest

import labapp
from calibration.errors import DataError
from drivers import CancelledError, DeviceLostError


@pytest.fixture
def bench():
    with labapp.simulated_bench(size=(8, 8)) as bench:
        yield bench


def test_a_function_raises_data_errors_as_labapp_errors(bench, tmp_path):
    with pytest.raises(labapp.LabappError) as caught:
        labapp.capture(bench, np.random.default_rng(0).random((1, 8, 8)), tmp_path / "run.h5")
    assert isinstance(caught.value, DataError)


def test_a_cancellation_is_a_labapp_error(bench, tmp_path):
    cancel = threading.Event()
    cancel.set()
    with pytest.raises(labapp.LabappError) as caught:
        labapp.capture(bench, "random:1", tmp_path / "run.h5", cancel=cancel)
    assert isinstance(caught.value, CancelledError)


def test_a_method_keeps_the_class_and_attributes_of_an_instrument_error(bench):
    labapp.disturb(bench, unplugged=["dmd"])
    with pytest.raises(labapp.LabappError) as caught:
        bench.show_uniform(on=True)
    labapp.disturb(bench, unplugged=[])
    caught.value.add_note("A note.")
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, DeviceLostError)
        assert isinstance(error, labapp.LabappError)
        assert (str(error), error.kind, error.__notes__[-1]) == (str(caught.value), "dmd", "A note.")


def test_an_error_that_leaves_a_with_block_is_converted(bench):
    for block in (bench.working(), bench):
        with pytest.raises(labapp.LabappError), block:
            raise DeviceLostError("The camera was unplugged.")


def test_other_errors_keep_their_class():
    with pytest.raises(TypeError, match=r"info\(\) missing") as caught:
        labapp.info()
    assert not isinstance(caught.value, labapp.LabappError)


def test_a_public_function_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(labapp.info)) is labapp.info
