import pytest
from hypothesis import given
from hypothesis import strategies as st

from pet.config.command import parse_override, tidy
from tests.samples import config_of


def test_peft_and_peft_method_mean_the_same():
    assert config_of("peft=bitfit") == config_of("peft_method=bitfit")
    assert config_of("peft=bitfit").peft["name"] == "bitfit"


def test_an_experiment_may_be_added_with_a_plus():
    assert config_of("+experiment=debug") == config_of("experiment=debug") != config_of()


def test_flags_may_stand_between_overrides(tmp_path):
    command = tidy(["task=rte", "-m", "seed=0,1", "--config-dir", str(tmp_path), "peft=lora,full"])
    assert command.overrides == ["task=rte", "seed=0,1", "peft_method=lora,full"]
    assert command.flags == ["-m", "--config-dir", str(tmp_path)]


@pytest.mark.parametrize(
    "text",
    ["tickets (1)", "Catégorie", "2024", "1e3", "1.10", "true", "[old]", "a,b", "it's", r"C:\data\\", "a=b"],
)
def test_paths_and_names_stay_as_typed(text):
    config = config_of(f"data.dir={text}", f"task.group={text}")
    assert (config.data.dir, config.task.group) == (text, text)


def test_a_list_of_columns_stays_as_typed_and_is_one_value_of_a_sweep():
    assert config_of("task.text=[Résumé (2), 007,'a,b',it's]").task.text == [
        "Résumé (2)",
        "007",
        "a,b",
        "it's",
    ]
    once = tidy(["-m", "task.text=[a b,c],c"]).overrides
    assert tidy(["-m", *once]).overrides == once == ["task.text=['a b','c'],'c'"]


@given(st.text(st.characters(codec="utf-8"), min_size=1).filter(lambda t: t != "null" and t[0] not in "'\""))
def test_hydra_reads_any_path_back(text):
    [override] = tidy([f"output_dir={text}"]).overrides
    assert parse_override(override).value() == text


def test_a_sweep_over_awkward_paths_is_still_a_sweep():
    [override] = tidy(["-m", "data.dir=old (1),new (2)"]).overrides
    assert [text.strip("'") for text in parse_override(override).sweep_string_iterator()] == [
        "old (1)",
        "new (2)",
    ]


def test_hydras_sweep_syntax_passes_untouched():
    sweeps = ["seed=range(3)", "task=glob(*,exclude=demo)", "study=choice(a,b)"]
    assert tidy(["-m", *sweeps]).overrides == sweeps


def test_a_hub_name_can_be_given_as_the_model():
    assert config_of("model=org/name").model.name == "org/name"
    [override] = tidy(["-m", "model=minilm,org/name"]).overrides
    assert override == "model.name='sentence-transformers/all-MiniLM-L6-v2','org/name'"


def test_the_data_folder_comes_from_the_environment_unless_given(monkeypatch):
    monkeypatch.setenv("PET_DATA_DIR", "glue (2018)")
    assert config_of().data.dir == "glue (2018)"
    assert config_of("data.dir=other").data.dir == "other"
    assert config_of("data.dir=null").data.dir is None
