import json

import pytest
import torch

from tests.pinned.record import CASES, CURVES, observed, run_case, write_data
from tests.samples import quickly


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("pinned"))


def truncates_by_rejection():
    plain, truncated = (torch.Generator().manual_seed(0) for _ in range(2))
    return torch.nn.init.trunc_normal_(torch.empty(1), generator=truncated) == torch.randn(1, generator=plain)


@pytest.mark.parametrize("case", quickly(CASES, [c for c in CASES if "processes" not in CASES[c]]))
def test_a_run_gives_its_pinned_curves_and_predictions(case, root, tmp_path):
    if CASES[case].startswith("modernbert") and not truncates_by_rejection():
        pytest.skip("This torch's trunc_normal_ gives the made-up ModernBERT other weights.")
    pinned, found = json.loads(CURVES.read_text())[case], observed(run_case(case, root, tmp_path))
    assert found.pop("test_predictions") == pinned.pop("test_predictions")
    # Other processors round in other ways.
    assert found == {name: pytest.approx(numbers, rel=1e-3, abs=1e-4) for name, numbers in pinned.items()}
