import subprocess
import sys

import pytest

from tests.support import ROOT, need


@pytest.mark.timeout(600)
def test_the_short_form():
    need("ngircd")
    done = subprocess.run([sys.executable, "-m", "tests.soak", "4000"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr
