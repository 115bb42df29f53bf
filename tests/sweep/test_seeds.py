"""Which methods get further seeds."""

from pet.study.records import read_record
from pet.sweep.seeds import further_seeds
from tests.studies import write_run

WOBBLE = [0.01, -0.01, 0, 0.02, -0.02, 0, 0.01, -0.01]


def earned(root, levels, given=3, wobble=WOBBLE, rows=2000, tests=None):
    """Play the rounds out. Validation lies around each method's level."""
    runs = {name: {} for name in levels}
    wanted = {name: [] for name in levels}
    while missing := [
        (name, s) for name in runs for s in [*range(given), *wanted[name]] if s not in runs[name]
    ]:
        for name, seed in missing:
            score, test = levels[name] + wobble[seed], (tests or {}).get(name, 0.8)
            runs[name][seed] = read_record(write_run(root, name, seed, test, score, rows))
        wanted = further_seeds(runs, range(given), 8, 1.0, lambda name, seed: seed in runs[name])
    return {name: len(own) for name, own in runs.items()}


def test_only_the_contenders_get_more_and_the_test_rows_have_no_say(tmp_path):
    levels = {"lora": 0.8, "sam": 0.795, "head": 0.6}
    for name, tests in {"alike": None, "reversed": {"head": 0.99, "sam": 0.5}}.items():
        assert earned(tmp_path / name, levels, tests=tests) == {"lora": 8, "sam": 8, "head": 3}


def test_it_stops_when_the_gap_is_settled(tmp_path):
    found = earned(tmp_path, {"lora": 0.8, "sam": 0.776})
    assert 3 < found["lora"] == found["sam"] < 8


def test_it_adds_none_where_the_rows_alone_leave_the_doubt(tmp_path):
    assert earned(tmp_path, {"lora": 0.8, "sam": 0.78}, wobble=[0] * 8, rows=100) == {"lora": 3, "sam": 3}


def test_one_seed_settles_nothing_and_one_method_has_no_rival(tmp_path):
    assert earned(tmp_path / "a", {"lora": 0.9, "sam": 0.3}, given=1) == {"lora": 2, "sam": 2}
    assert earned(tmp_path / "b", {"lora": 0.9}, given=1) == {"lora": 1}
