"""A rule plug-in that counts the values of a column whose Luhn check digit is wrong."""

from typing import Any

from pyarrow.dataset import Dataset


def check(data: Dataset, rule: dict[str, Any]) -> int:
    """The rule's `implementation` may give characters to `ignore`, such as spaces."""
    without_ignored = str.maketrans("", "", (rule["implementation"] or {}).get("ignore", ""))
    return sum(
        not is_valid(str(value).translate(without_ignored))
        for batch in data.to_batches(columns=[rule["column"]])
        for value in batch.column(0).drop_null().to_pylist()
    )


def is_valid(number: str) -> bool:
    if not number.isdecimal():
        return False
    digits = [int(digit) for digit in reversed(number)]
    doubled = [sum(divmod(2 * digit, 10)) for digit in digits[1::2]]
    return (sum(digits[::2]) + sum(doubled)) % 10 == 0
