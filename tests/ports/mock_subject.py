"""A right q_sample over the protocol, which makes one protocol mistake.

Usage: mock_subject.py REQUEST ACTION FILE [COUNT]. It answers COUNT requests of the kind REQUEST
rightly, and meets the rest with ACTION: `replace` writes FILE's bytes as its reply, `precede` writes them
as a line before the right reply, `exit` ends with status 0, `silence` writes nothing, and `behave` makes
no mistake.
"""

import json
import math
import sys
from itertools import accumulate
from operator import mul
from pathlib import Path

DESCRIPTION = {
    "protocol": 1,
    "name": "mock",
    "constructor": ["betas"],
    "dtypes": ["float64"],
    "methods": {"q_sample": ["x0", "t", "noise"]},
}


def q_sample(alpha_bars, x0, t, noise):
    size = len(x0["data"]) // len(t["data"])
    levels = (alpha_bars[step] for step in t["data"] for _ in range(size))
    rows = zip(levels, x0["data"], noise["data"], strict=True)
    return {"shape": x0["shape"], "data": [math.sqrt(a) * x + math.sqrt(1 - a) * z for a, x, z in rows]}


def write(line):
    sys.stdout.buffer.write(line + b"\n")
    sys.stdout.buffer.flush()


def main(kind, action, file, count="0"):
    alpha_bars = []
    seen = 0
    for line in sys.stdin:
        request = json.loads(line)
        if request["request"] == "describe":
            result = DESCRIPTION
        elif request["request"] == "create":
            alpha_bars = list(accumulate((1 - beta for beta in request["arguments"]["betas"]["data"]), mul))
            result = {}
        else:
            result = q_sample(alpha_bars, **request["arguments"])
        seen += request["request"] == kind
        now = action if request["request"] == kind and seen > int(count) else "behave"
        if now == "exit":
            return
        if now == "unfinished":
            print(json.dumps({"result": result}), end="", flush=True)
        if now in ("replace", "precede"):
            write(Path(file).read_bytes())
        if now in ("behave", "precede"):
            write(json.dumps({"result": result}).encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
