import json

import pytest

from tests.pinned.record import CASES, CURVES, observed, run_case, write_data
from tests.samples import quickly


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("pinned"))


@pytest.mark.parametrize("case", quickly(CASES, [c for c in CASES if "processes" not in CASES[c]]))
def test_a_run_gives_its_pinned_curves_and_predictions(case, root, tmp_path):
    pinned, found = json.loads(CURVES.read_text())[case], observed(run_case(case, root, tmp_path))
    assert found.pop("test_predictions") == pinned.pop("test_predictions")
    # Other processors round in other ways.
    assert found == {name: pytest.approx(numbers, rel=1e-3, abs=1e-4) for name, numbers in pinned.items()}
