import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from finetune_runtime.data.holdout import digests_of, hold_out

shares, seeds = st.floats(0.01, 0.5), st.integers(0, 9)


@given(st.lists(st.integers(1, 40), min_size=2, max_size=10), shares, seeds)
def test_held_out_rows_are_a_share_of_every_class_and_a_row_of_a_rare_one(sizes, share, seed):
    sizes[0] += 1
    classes = np.repeat(np.arange(len(sizes)), sizes)

    mask = hold_out(np.arange(len(classes)), classes, np.ones_like(classes), share, seed)

    held = np.bincount(classes[mask], minlength=len(sizes))
    assert ((held > 0) == (np.array(sizes) > 1)).all()
    assert set(classes[~mask]) == set(classes)
    assert np.all(np.abs(held - share * np.array(sizes)) <= 1 + 1e-9)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 3)), min_size=1, max_size=100), shares, seeds)
def test_equal_inputs_stay_on_one_side_and_every_class_is_trained(rows, share, seed):
    inputs, classes = np.array(rows).T

    mask = hold_out(inputs, classes, np.ones_like(classes), share, seed)

    assert not set(inputs[mask]) & set(inputs[~mask])
    assert set(classes[~mask]) == set(classes)


def test_an_input_that_fills_half_the_data_is_trained_on():
    inputs = np.array([0] * 100 + list(range(1, 101)))
    for seed in range(30):
        assert hold_out(inputs, inputs * 0, np.ones(200), 0.1, seed).sum() == 10


def test_case_and_spaces_make_no_other_input():
    assert len(set(digests_of(["Café  au lait", " CAFE\u0301 au\nlait "]))) == 1
    assert len(set(digests_of(["1 23", "12 3"]))) == 2
