import os
import subprocess
import sys
import zlib

import numpy as np
import pytest
from subjects import STUBS


def pytest_addoption(parser):
    parser.addoption("--draws", type=int, default=0, help="any other number gives the subjects other noise")


@pytest.fixture(autouse=True)
def _seeded(request):
    """A subject's noise depends on its test alone, and not on which tests came before."""
    seed = zlib.crc32(request.node.nodeid.encode(), request.config.getoption("draws"))
    np.random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


@pytest.fixture(scope="session")
def run_script(tmp_path_factory):
    """Run reproductions in one fresh interpreter, and return the name of what each raised, or None."""

    def run(*scripts):
        folder = tmp_path_factory.mktemp("scripts")
        paths = [folder / f"script_{i}.py" for i in range(len(scripts))]
        for path, script in zip(paths, scripts, strict=True):
            path.write_text(script)
        driver = (
            "import runpy, sys\n"
            "for path in sys.argv[1:]:\n"
            "    try: runpy.run_path(path); print('RAISED', None)\n"
            "    except Exception as error: print('RAISED', type(error).__name__)\n"
        )
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(STUBS), str(STUBS.parent)])}
        done = subprocess.run(
            [sys.executable, "-c", driver, *paths],
            capture_output=True,
            text=True,
            env=environment,
            check=True,
        )
        names = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("RAISED")]
        return [None if name == "None" else name for name in names]

    return run
