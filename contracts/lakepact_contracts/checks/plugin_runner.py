"""A program that calls one rule plug-in on a copy of a table.

It is a process of its own, so that a plug-in that hangs or crashes takes nothing with it. It reads its job from
standard input, and prints the plug-in's answer, or a string with the reason why there is none.
"""

import json
import math
import numbers
import os
import sys
from importlib.metadata import EntryPoint
from typing import Any

import pyarrow.dataset


def call(job: dict[str, Any]) -> bool | float | str:
    try:
        check = EntryPoint("", job["target"], "").load()
        answer = check(pyarrow.dataset.dataset(job["file"]), job["rule"])
        answer = answer.item() if hasattr(answer, "item") else answer  # NumPy's booleans are not Python's
    except Exception as error:  # its message may quote the table's data
        return f"its plug-in failed with {type(error).__name__}"
    if isinstance(answer, bool):
        return answer
    if isinstance(answer, numbers.Real) and math.isfinite(answer):
        return float(answer)
    return f"its plug-in returned {type(answer).__name__}, and not a boolean or a finite number"


if __name__ == "__main__":
    # Whatever the plug-in prints goes to standard error, which is discarded.
    reply = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    print(json.dumps(call(json.load(sys.stdin))), file=reply, flush=True)
    os._exit(0)  # without waiting for threads that the plug-in has left running
