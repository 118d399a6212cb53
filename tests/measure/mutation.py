"""Measures the suite: every mutant that changes a result beyond rounding must fail the check.

python tests/measure/mutation.py [backends] [diffusers]
"""

import functools
import importlib
import multiprocessing
import os
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

import alphabar
from measure.mutants import mutants_of
from measure.probes import backend_results, differs, sampler_results, scheduler_results

MATHS = (
    "diffusion",
    "gaussians",
    "levels",
    "paths",
    "reverse",
    "spacing",
    "stepping",
    "tables",
    "terms",
    "weights",
)
SAMPLING = ("flow", "ladders", "samplers", "spacing", "stepping")


class Experiment:
    """Some modules, a probe of their results, and the subjects that check them under baselines."""

    def __init__(self, modules, probe, subjects, folder):
        self.probe = probe
        self.mutants = [mutant for name in modules for mutant in mutants_of(importlib.import_module(name))]
        self.want = [np.array(each, float) for each in probe()]
        self.checks = [(subject, Path(folder) / f"{id(subject)}.json") for subject in subjects]
        for subject, baseline in self.checks:
            alphabar.check(subject, write_baseline=baseline)
        assert self.passes(), "the code must fit its own baseline"

    def passes(self):
        return all(
            alphabar.check(subject, baseline=baseline, timeout=10).ok for subject, baseline in self.checks
        )

    def fate(self, mutant):
        with mutant.applied(), np.errstate(all="ignore"):
            try:
                changed = differs([np.array(each, float) for each in self.probe()], self.want)
            except Exception:
                changed = True
            return "no change" if not changed else "MISSED" if self.passes() else "caught"


def backends(folder):
    from alphabar.conformance.libraries.backends import subjects

    for names, probe in ((MATHS, backend_results), (SAMPLING, sampler_results)):
        yield Experiment([f"alphabar.backends.{name}" for name in names], probe, subjects("numpy"), folder)


def diffusers(folder):
    from alphabar.conformance.libraries.diffusers_ import subjects

    for name in ("DDPMScheduler", "DDIMScheduler"):
        module = f"diffusers.schedulers.scheduling_{name[:4].lower()}"
        own = [each for each in subjects() if each.subject_component == name]
        yield Experiment([module], functools.partial(scheduler_results, name), own, folder)


def _fate(index):
    return _experiment.fate(_experiment.mutants[index])


def main(names):
    global _experiment
    os.environ["OMP_NUM_THREADS"] = "1"  # a forked child cannot use its parent's thread pool
    warnings.simplefilter("ignore")
    missed = 0
    for name in names:
        fates = []
        with tempfile.TemporaryDirectory() as folder:
            for _experiment in {"backends": backends, "diffusers": diffusers}[name](folder):
                with multiprocessing.get_context("fork").Pool(maxtasksperchild=1) as pool:
                    results = pool.imap(_fate, range(len(_experiment.mutants)))
                    for mutant, fate in zip(_experiment.mutants, results, strict=True):
                        fates.append(fate)
                        print(f"{fate:9} {mutant.text}", flush=True)
        changing = len(fates) - fates.count("no change")
        print(f"{name}: {len(fates)} mutants, {changing} change a result, {fates.count('caught')} caught")
        missed += fates.count("MISSED")
    return missed > 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["backends", "diffusers"]))
