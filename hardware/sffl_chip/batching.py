"""The one way to cut work into batches that fit the processor's cache, or the memory."""

IN_CACHE = 2**17  # values: half a megabyte of floats
IN_MEMORY = 2**24  # values: tens of megabytes, beside which the cost of a call is small


def batches(count: int, size: int) -> list[slice]:
    """Consecutive slices of `count` items, with `size` in each but the last."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def batches_within(count: int, values_each: int, room: int = IN_MEMORY) -> list[slice]:
    """Slices whose items hold at most `room` values together. An item is never cut."""
    return batches(count, max(room // max(values_each, 1), 1))
