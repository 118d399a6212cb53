"""A seeded sample of the mutation measurement. `tox -e mutation` runs all of it."""

import random

import pytest
from measure import mutation


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["backends", "diffusers", "diffusers_samplers"])
def test_sampled_mutants_are_caught(name, tmp_path):
    if name != "backends":
        pytest.importorskip("diffusers")
    experiment = next(mutation.GROUPS[name](tmp_path))
    fates = [experiment.fate(mutant) for mutant in random.Random(0).sample(experiment.mutants, 6)]
    assert "MISSED" not in fates
    assert fates.count("caught") >= 2
