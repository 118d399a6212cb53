"""Measures the suite: every mutant that changes a result beyond rounding must fail the check.

python tests/measure/mutation.py [backends] [diffusers] [diffusers_samplers] [--sample N] [--only PATTERN]
"""

import argparse
import functools
import importlib
import itertools
import multiprocessing
import os
import random
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

import alphabar
from measure.mutants import mutants_of
from measure.probes import backend_results, differs, loop_results, sampler_results, scheduler_results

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


class SamplerExperiment:
    """A scheduler's steps. A mutant must fail the check of a configuration whose run it changes."""

    def __init__(self, name, configs):
        from alphabar.conformance.libraries.diffusers_samplers import samplers

        self.subjects = [x for config in configs for x in samplers(name, config, step_counts=(9,))]
        for subject in self.subjects:  # `lower_order_final`; undeclared, any ending is a legitimate choice
            if subject.config.get("solver_order") == 3:
                subject.conventions = subject.conventions | {"ending": "taper"}
        module = sys.modules[self.subjects[0].build.__module__]
        self.mutants = list(mutants_of(module, "^step$|_update$|^convert_model|^scale_model|alpha_sigma"))
        self.want = [loop_results(subject) for subject in self.subjects]
        assert alphabar.check(self.subjects).ok, "the code must conform as it is"

    def changes(self, subject, want):
        try:
            return all(differs(loop_results(subject, x), want) for x in itertools.product((1, -1), repeat=2))
        except Exception:
            return True

    def fate(self, mutant):
        fate = "no change"
        with mutant.applied(), np.errstate(all="ignore"):
            for subject, want in zip(self.subjects, self.want, strict=True):
                if self.changes(subject, want):
                    if not alphabar.check(subject, timeout=10).ok:
                        return "caught"
                    fate = "MISSED"
        return fate


def diffusers_samplers(folder):
    v, x0 = {"prediction_type": "v_prediction"}, {"prediction_type": "sample"}
    flow = {"use_flow_sigmas": True, "prediction_type": "flow_prediction"}
    taylor, third = {"solver_type": "heun"}, {"solver_order": 3}
    sde, noise = (
        {"algorithm_type": "sde-dpmsolver++"},
        {"algorithm_type": "dpmsolver", "final_sigmas_type": "sigma_min"},
    )
    yield SamplerExperiment(
        "DPMSolverMultistepScheduler",
        [
            *({}, third | v, taylor | x0, flow),
            *(sde, sde | taylor, sde | {"solver_order": 1}),
            *(noise, noise | third | v, noise | taylor | x0),
        ],
    )
    on_noise = {"predict_x0": False, "final_sigmas_type": "sigma_min"}
    yield SamplerExperiment(
        "UniPCMultistepScheduler",
        [
            {},
            third | v,
            flow,
            x0 | {"solver_type": "bh1", "final_sigmas_type": "sigma_min"},
            on_noise | third | v,
            on_noise | x0,
        ],
    )
    yield SamplerExperiment("EulerDiscreteScheduler", [{}, v, x0])
    yield SamplerExperiment(
        "FlowMatchEulerDiscreteScheduler", [{"shift": 3.0}, {"stochastic_sampling": True}]
    )


def backends(folder):
    from alphabar.conformance.libraries.backends import subjects

    # The quick configurations go first, since most mutants fail one of them.
    quick = sorted(subjects("numpy"), key=lambda each: each.subject_label == "defaults")
    samplers_first = sorted(quick, key=lambda each: "sampler=" not in each.subject_label)
    for names, probe, order in ((MATHS, backend_results, quick), (SAMPLING, sampler_results, samplers_first)):
        yield Experiment([f"alphabar.backends.{name}" for name in names], probe, order, folder)


def diffusers(folder):
    from alphabar.conformance.libraries.diffusers_ import subjects

    for name in ("DDPMScheduler", "DDIMScheduler"):
        module = f"diffusers.schedulers.scheduling_{name[:4].lower()}"
        own = [each for each in subjects() if each.subject_component == name]
        yield Experiment([module], functools.partial(scheduler_results, name), own, folder)


GROUPS = {each.__name__: each for each in (backends, diffusers, diffusers_samplers)}


def _fate(index):
    return _experiment.fate(_experiment.mutants[index])


def main(names, sample, only):
    global _experiment
    os.environ["OMP_NUM_THREADS"] = "1"  # a forked child cannot use its parent's thread pool
    warnings.simplefilter("ignore")
    missed = 0
    for name in names:
        fates = []
        with tempfile.TemporaryDirectory() as folder:
            for _experiment in GROUPS[name](folder):
                _experiment.mutants = [each for each in _experiment.mutants if re.search(only, each.text)]
                if sample and sample < len(_experiment.mutants):
                    _experiment.mutants = random.Random(1).sample(_experiment.mutants, sample)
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
    parser = argparse.ArgumentParser()
    parser.add_argument("groups", nargs="*", choices=GROUPS)
    parser.add_argument(
        "--sample", type=int, help="so many mutants of each experiment, drawn with a fixed seed"
    )
    parser.add_argument("--only", default="", help="a pattern for a mutant's place or text")
    arguments = parser.parse_args()
    sys.exit(main(arguments.groups or list(GROUPS), arguments.sample, arguments.only))
