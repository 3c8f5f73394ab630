"""A program written against release 0.1.0 keeps working. Later releases may add to it, and take nothing away."""

import json

import pytest

from tests.release import surface

pytestmark = pytest.mark.release

RELEASED = json.loads((surface.HERE / "0.1.0/surface.json").read_text())
BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def broken_calls(old, new):
    """The parameters through which a call that fitted `old` would not fit `new`, or would mean something else."""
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


@pytest.mark.parametrize("name", RELEASED["calls"])
def test_a_call_still_fits(name):
    assert broken_calls(RELEASED["calls"][name], surface.parameters(surface.locate(name))) == []


@pytest.mark.parametrize("name", RELEASED["classes"])
def test_a_class_keeps_its_fields_and_methods(name):
    released, now = RELEASED["classes"][name], surface.members(surface.locate(name))
    assert released.keys() - now.keys() == set()
    for method, parameters in released.items():
        assert broken_calls(parameters or [], now[method] or []) == [], method


def test_a_copied_recipe_finds_what_it_imports():
    for name in RELEASED["imports"]:
        module, _, member = name.rpartition(".")
        assert hasattr(__import__(module, fromlist=[member]), member), name


@pytest.mark.parametrize("verb", RELEASED["verbs"])
def test_a_verb_keeps_its_arguments(verb):
    assert verb in surface.VERBS
    now = surface.arguments(verb)
    for name, released in RELEASED["verbs"][verb].items():
        assert now[name]["nargs"] == released["nargs"], name
        assert now[name]["default"] == released["default"], name
        assert set(now[name]["choices"]) >= set(released["choices"]), name


@pytest.mark.parametrize("config", RELEASED["configs"])
def test_a_config_keeps_its_keys(config):
    assert set(RELEASED["configs"][config].split()) - set(surface.config_keys(*config.split())) == set()


def test_the_arena_settings_keep_their_keys():
    assert set(RELEASED["settings"]) - set(surface.settings_keys()) == set()


def test_make_keeps_its_targets():
    assert set(RELEASED["make"]) - set(surface.make_targets()) == set()
