from benchmarks import files


def test_ordinary_variants_are_read_right_and_broken_files_refused(tmp_path):
    counts, faults = files.tally(files.made_up_cases(tmp_path))
    assert faults == []
    assert counts["apertures"].keys() == {"right"}
    assert counts["broken"]["refused"] > 400


def test_published_files_open_with_their_own_values(shared_data):
    counts, faults = files.tally(files.published_cases(shared_data))
    assert (faults, counts["published"].keys()) == ([], {"right"})


def test_the_tally_tells_the_outcomes_apart(tmp_path):
    path = files.written(tmp_path, "a.csv", "1,2\n3,4\n")
    readers = [files.stored, files.spectrum, lambda source: files.stored(source).T, lambda source: 1 / 0]
    outcomes = [files.Case("", path, read, [[1, 2], [3, 4]]).outcome()[0] for read in readers]
    assert tuple(outcomes) == files.OUTCOMES
