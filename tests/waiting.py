import time


def until(probe, seconds=120, interval=0.1, what=None):
    """Returns the first true value of `probe`."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"gave up after {seconds} s: {what() if what else probe}"
        time.sleep(interval)
    return value
