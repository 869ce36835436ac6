from itertools import islice

import pytest

from finetune_api.retry import backoff, retry


def test_pauses_double_up_to_a_limit_and_differ_between_callers():
    pauses, others = (list(islice(backoff(1, 8), 6)) for _ in range(2))
    assert all(most / 2 <= pause <= most for pause, most in zip(pauses, [1, 2, 4, 8, 8, 8], strict=True))
    assert pauses != others
    assert list(backoff(1, 8, seconds=0)) == []


@pytest.mark.parametrize(
    ("errors", "raised", "slept"),
    [([OSError], None, [1]), ([OSError] * 3, OSError, [1, 2]), ([OSError, KeyError], KeyError, [1])],
)
def test_only_errors_that_may_pass_are_tried_again(errors, raised, slept):
    left, pauses = list(errors), []

    def attempt():
        if left:
            raise left.pop(0)

    try:
        found = retry(attempt, [1, 2], lambda error: isinstance(error, OSError), pauses.append)
    except Exception as error:
        found = type(error)
    assert (found, pauses) == (raised, slept)
