"""Subjects with one or two methods on a short schedule of their own, which are quick to check."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np


class Right:
    dtypes = ("float32", "float64")
    wrong_at = ()
    error = 0.01

    def __init__(self):
        self.betas = np.linspace(0.01, 0.3, 40)

    def weights(self, t, like):
        alpha_bar = np.cumprod(1 - self.betas)[t]
        noise = np.sqrt(1 - alpha_bar) * np.where(np.isin(t, self.wrong_at), 1 + self.error, 1)
        return (x.reshape(-1, *[1] * (like.ndim - 1)).astype(like.dtype) for x in (np.sqrt(alpha_bar), noise))

    def q_sample(self, x0, t, noise):
        signal, scale = self.weights(t, x0)
        return signal * x0 + scale * noise


class Wrong(Right):
    wrong_at = (7, 8)


class Empty(Right):
    def q_sample(self, x0, t, noise):
        raise NotImplementedError


class Counted(Wrong):
    """Leaves a mark for each call of one of its cases."""

    def q_sample(self, x0, t, noise):
        if x0.ndim == 5 and x0.dtype == np.float64:
            with Path("calls.txt").open("a") as file:
                print(os.getpid(), file=file)
        return super().q_sample(x0, t, noise)


class Stuck(Right):
    """Starts a process of its own, says who they both are, and never answers."""

    def q_sample(self, x0, t, noise):
        helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
        Path("draft").write_text(f"{os.getpid()} {helper.pid}")
        Path("draft").rename("pids.txt")
        time.sleep(120)


class Blocking(Right):
    """Puts a folder where an output is to go, after the paths were checked."""

    def __init__(self):
        super().__init__()
        Path("blocked.json").mkdir(exist_ok=True)
