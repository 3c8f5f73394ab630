"""A value from the environment reaches the code that needs it, and nothing that is printed, saved or logged."""

import json
import os
from unittest import mock

import pytest
from omegaconf import OmegaConf

from tests.e2e.runs import write_problems
from verl_arena import ArenaError
from verl_arena.hydra_config import environment
from verl_arena.hydra_config.compose import compose, saved_config
from verl_arena.hydra_config.identity import changes
from verl_arena.hydra_config.settings import sealed_settings_of, settings_of
from verl_arena.plugins.launch.opening import open_run
from verl_arena.plugins.launch.preflight import prepare
from verl_arena.plugins.launch.variables import take_sealed_variables
from verl_arena.utils import secrets
from verl_arena.utils.notices import listening, notice

KEY = "sk-live-8d2f4b6a"
KWARGS = "reward.custom_reward_function.reward_kwargs"
VARIABLES = "ray_kwargs.ray_init.runtime_env.env_vars"


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    for module, name in [(secrets, "_remembered"), (environment, "_noticed"), (environment, "_written_out")]:
        monkeypatch.setattr(module, name, set())
    monkeypatch.setattr(secrets, "_settings", {})
    with mock.patch.dict(os.environ, JUDGE_KEY=KEY, STYLE="strictly"):
        yield


def agon(*overrides):
    return compose(["+recipe=agon", "hardware=cpu", *overrides])


def as_verl_prints(config):
    """verl resolves its config twice."""
    config = config.copy()
    OmegaConf.set_struct(config, False)
    del config["hydra"], config.trainer.v1["trainer_mode"]
    OmegaConf.resolve(config)
    return str(OmegaConf.to_container(config, resolve=True))


def options_of(config):
    return settings_of(config).custom_reward["reward_kwargs"]


def test_each_way_to_give_a_value_reaches_the_reward_and_not_the_config():
    given = {
        "api_key": ("${oc.env:JUDGE_KEY}", KEY),
        "header": ("'Bearer ${oc.env:JUDGE_KEY} for ${arena.seed}'", f"Bearer {KEY} for 7"),
        "expanded": (f"'https://judge/?k={KEY}'", f"https://judge/?k={KEY}"),
        "password": ("typed-in-0451", "typed-in-0451"),
        "follows": (f"${{{KWARGS}.api_key}}", KEY),
        "listed": ("['${oc.env:STYLE}']", ["strictly"]),
        "nested": ("'${oc.env:UNSET,${oc.env:STYLE}}'", "strictly"),
        "fallback": ("'${oc.env:UNSET,mild}'", "mild"),
        "nothing": ("'${oc.env:UNSET,null}'", None),
        "number": ("'${oc.decode:${oc.env:ROUNDS}}'", 3),
    }
    os.environ["ROUNDS"] = "3"
    config = agon("arena.seed=7", *(f"+{KWARGS}.{name}={text}" for name, (text, _) in given.items()))
    assert options_of(config) == {name: value for name, (_, value) in given.items()}
    printed = as_verl_prints(config)
    assert [value for value in (KEY, "typed-in-0451", "strictly") if value in printed] == []


def test_workflows_tools_and_endpoints_get_their_values_too():
    config = agon(
        "+arena.workflow.login=${oc.env:JUDGE_KEY}",
        "+arena.tools.web.command=[server,'--key=${oc.env:JUDGE_KEY}.v1']",
        "+arena.roles.judge={judge:true,endpoint:{url:'http://${oc.env:STYLE}/v1',model:m}}",
    )
    arena = settings_of(config).arena
    assert arena.workflow["login"] == KEY
    assert arena.tools["web"].command == ("server", f"--key={KEY}.v1")
    assert arena.roles["judge"].endpoint.url == "http://strictly/v1"
    assert KEY not in as_verl_prints(config)
    assert "strictly" not in as_verl_prints(config)


def test_paths_and_verls_own_keys_hold_their_values():
    os.environ["DATA"] = "/data/mine"
    config = agon(
        "+mine.root=${oc.env:DATA}",
        "data.train_files=${mine.root}/train.jsonl",
        "actor_rollout_ref.model.path=${oc.env:DATA}/model",
        "reward.custom_reward_function.path=${oc.env:DATA}/reward.py",
    )
    assert config.data.train_files == "/data/mine/train.jsonl"
    assert config.actor_rollout_ref.model.path == "/data/mine/model"
    assert config.reward.custom_reward_function.path == "/data/mine/reward.py"


def test_a_path_from_a_variable_that_is_not_set_is_refused_by_name():
    with pytest.raises(ArenaError, match="data.train_files: .*'UNSET' not found"):
        agon("data.train_files=${oc.env:UNSET}")


@pytest.mark.parametrize("text", ["${oc.env:JUDGE_KEY}", f"${{{KWARGS}.api_key}}"])
def test_a_credential_is_refused_where_verl_would_print_it(text):
    with pytest.raises(ArenaError, match="trainer.experiment_name comes from JUDGE_KEY, which looks like a credential"):
        agon(f"+{KWARGS}.api_key=${{oc.env:JUDGE_KEY}}", f"trainer.experiment_name={text}")


@pytest.fixture
def saved(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = [f"actor_rollout_ref.model.path={tiny}", f"data.train_files={write_problems(tmp_path / 'p.jsonl', 30)}"]
    options += [f"+{KWARGS}={{style:'${{oc.env:STYLE}}',token:'${{oc.env:JUDGE_KEY}}'}}"]
    options += ["reward.custom_reward_function.path=mine.py"]
    (tmp_path / "mine.py").write_text("def compute_score(solution_str, ground_truth, **options):\n    return 1.0\n")
    config = agon(*options)
    plan = prepare(config)
    open_run(plan, config).release()
    return plan.run, config


def test_a_saved_run_names_the_variables_and_sees_a_setting_change_but_lets_a_key_change(saved):
    run, config = saved
    assert KEY not in run.config.read_text()
    assert "strictly" not in run.config.read_text()
    os.environ["JUDGE_KEY"] = "sk-next-11223344"
    assert changes(saved_config(run), config) == []
    assert options_of(saved_config(run))["token"] == "sk-next-11223344"

    os.environ["STYLE"] = "loosely"
    (change,) = changes(saved_config(run), config)
    assert change.startswith(f"{KWARGS}.style was '%env:STYLE@")
    said = []
    with listening(said.append):
        settings_of(saved_config(run))
    assert "STYLE, which had another value in the run" in said[0]

    del os.environ["JUDGE_KEY"]
    with pytest.raises(ArenaError, match="reward_kwargs.token comes from the environment variable JUDGE_KEY"):
        settings_of(saved_config(run))
    assert set(sealed_settings_of(saved_config(run)).policies) == {"a", "b"}


def test_a_run_that_saved_the_values_themselves_resumes_with_no_change(saved):
    run, config = saved
    old = saved_config(run)
    old.reward.custom_reward_function.reward_kwargs.merge_with({"style": "strictly", "token": "sk-old-99887766"})
    assert changes(old, config) == []


def test_variables_for_rays_workers_leave_the_config():
    overrides = [f"+{VARIABLES}={{WANDB_API_KEY:'${{oc.env:JUDGE_KEY}}',NCCL_DEBUG:INFO}}", f"+{KWARGS}.key={KEY}"]
    config = agon(*overrides)
    assert take_sealed_variables(config, on_cluster=False) == {"WANDB_API_KEY": KEY}
    assert OmegaConf.select(config, VARIABLES) == {"NCCL_DEBUG": "INFO"}

    os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"] = json.dumps({"runtime_env": {"working_dir": "gcs://job.zip"}})
    job = json.loads(take_sealed_variables(agon(*overrides), on_cluster=True)["RAY_JOB_CONFIG_JSON_ENV_VAR"])
    assert job["runtime_env"] == {"working_dir": "gcs://job.zip", "env_vars": {"WANDB_API_KEY": KEY, "JUDGE_KEY": KEY}}


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("GET https://host/s?q=cats&api_key=abc123 failed", "GET https://host/s?q=cats&api_key=*** failed"),
        ("https://bucket/f?X-Amz-Signature=9f8e&part=1", "https://bucket/f?X-Amz-Signature=***&part=1"),
        ("postgres://ann:p4ss@db:5432/main", "postgres://ann:***@db:5432/main"),
        ("{'Authorization': 'Bearer abcdefgh123'}", "{'Authorization': 'Bearer ***'}"),
        ("x-api-key: abcdef", "x-api-key: ***"),
        (f"Incorrect key: {KEY}.", "Incorrect key: ***."),
        ("KeyError: 'token' at http://host:8000/v1?max_tokens=5", None),
        ("'api_key_env': 'JUDGE_KEY', 'api_key': '%env:JUDGE_KEY%'", None),
    ],
)
def test_credentials_are_masked_and_other_text_is_kept(text, shown):
    assert secrets.masked(text) == (shown or text)


def test_a_notice_is_masked():
    said = []
    with listening(said.append):
        notice("waiting for http://judge/v1?key=abc123")
    assert said == ["note: waiting for http://judge/v1?key=***"]


def test_a_variable_that_is_only_named_like_a_credential_is_not_masked():
    os.environ["PROMPT_KEY"] = "question"
    assert secrets.without_known(f"a question about {KEY}") == "a question about ***"
