"""When to check: early, and then at growing intervals for as long as the run lasts."""

DOUBLING_FROM, LONGEST_INTERVAL = 27, 2000


def next_check(count: int) -> int:
    """1, 2, 3, 5, 8, 12, 18, 27, 54, 108 and so on. Most faults are the script's, and show in the first steps."""
    return count + (min(count, LONGEST_INTERVAL) if count >= DOUBLING_FROM else max((count + 1) // 2, 1))
