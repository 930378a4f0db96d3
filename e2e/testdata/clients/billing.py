"""The handler for the retry recipe. An order's value says how often to fail on it."""

from collections import Counter

tries = Counter()


def charge(order):
    tries[order] += 1
    if tries[order] <= int(order.removeprefix(b"fails ")):
        raise ConnectionError
    print("charged:", order.decode(), flush=True)
