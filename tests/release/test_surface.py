"""A program that follows a release's user docs keeps working. Later releases may add names, and take none away."""

import json
import runpy

import pytest

from tests.release import surface
from verl_arena.hydra_config.migration import CHANGED_DEFAULTS

pytestmark = pytest.mark.release

RELEASED = json.loads((surface.HERE / "a1376b3/surface.json").read_text())
BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def broken_calls(old, new):
    """Return the parameters through which a call that fitted `old` would fail with `new`, or change its meaning."""
    broken = [parameter[0] for parameter in old if parameter not in new]
    broken += [was[0] for was, now in zip(old, new, strict=False) if was[1] in BY_POSITION and was != now]
    added = [parameter for parameter in new if parameter not in old]
    broken += [name for name, kind, default in added if default is None and not kind.startswith("VAR_")]
    return sorted(set(broken))


def test_the_comparison_tells_a_break_from_an_addition():
    def broken(new):
        return broken_calls(surface.parameters(lambda a, b=1: 0), surface.parameters(new))

    assert broken(lambda a, b=1, c=2, *, d=3, **more: 0) == []
    assert broken(lambda a, c=2, b=1: 0) == ["b"]
    assert broken(lambda a, b=2: 0) == ["b"]
    assert broken(lambda a, b=1, *, c: 0) == ["c"]
    assert broken(lambda x, b=1: 0) == ["a", "x"]


@pytest.fixture(scope="module")
def reference():
    """Return the reference pages as today's code would have them."""
    return runpy.run_path(str(surface.ROOT / "scripts/write_reference.py"))["pages"]()


@pytest.mark.parametrize("name", RELEASED["imports"])
def test_a_name_is_still_imported_from_its_module(name):
    assert surface.locate(name) is not None


@pytest.mark.parametrize("name", RELEASED["functions"])
def test_a_call_of_a_function_still_fits(name):
    assert broken_calls(RELEASED["functions"][name], surface.parameters(surface.locate(name))) == []


@pytest.mark.parametrize("name", RELEASED["constructors"])
def test_a_call_of_a_class_still_fits(name):
    assert broken_calls(RELEASED["constructors"][name], surface.constructor(surface.locate(name))) == []


@pytest.mark.parametrize("name", RELEASED["classes"])
def test_a_class_keeps_its_fields_and_methods(name):
    released, now = RELEASED["classes"][name], surface.members(surface.locate(name))
    assert released.keys() - now.keys() == set()
    for member, parameters in released.items():
        assert (parameters is None) == (now[member] is None), member
        assert broken_calls(parameters or [], now[member] or []) == [], member


def test_every_key_is_still_there(reference):
    assert RELEASED["keys"].keys() - surface.listed_keys(reference["keys.md"]).keys() == set()


def test_a_default_changes_only_with_a_migration(reference):
    now = surface.listed_keys(reference["keys.md"])
    changed = {key.split()[-1] for key, default in RELEASED["keys"].items() if now.get(key, default) != default}
    # Its default is still `tags` for all that a release could run: only a program's tools are called natively.
    same_in_effect = {"arena.roles.NAME.tool_format"}
    assert changed - CHANGED_DEFAULTS.keys() == same_in_effect


@pytest.mark.parametrize("overrides", RELEASED["configs"])
def test_a_config_keeps_its_keys(overrides):
    assert set(RELEASED["configs"][overrides].split()) - surface.composed_keys(overrides) == set()


@pytest.mark.parametrize("subcommand", RELEASED["options"])
def test_a_subcommand_keeps_its_options(subcommand, capsys):
    released, now = RELEASED["options"][subcommand], surface.options(subcommand)
    assert "invalid choice" not in capsys.readouterr().err
    assert {flag: now.get(flag) for flag in released} == released


def test_the_command_lines_of_the_docs_are_still_taken():
    assert not surface.parses("verl-arena eval RUN --no-such-option")
    assert [command for command in RELEASED["commands"] if not surface.parses(command)] == []


def test_make_keeps_its_targets():
    assert set(RELEASED["make"]) - set(surface.make_targets()) == set()


def test_every_metric_is_still_listed(reference):
    assert set(RELEASED["metrics"]) - set(surface.listed_metrics(reference["metrics.md"])) == set()
