"""The manual's snippets run, its commands parse, and its links lead somewhere."""

import ast
import doctest
import importlib
import re
import runpy
from collections import defaultdict

import pytest

from tests.e2e.runs import ROOT, copy_checkout
from tests.support import scripted_arena, settings, shipped, train
from tests.test_loop import Run
from verl_arena import Problem, read_episodes
from verl_arena.arena import BUILT_IN_REWARDS
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.study_file import read_study
from verl_arena.tools.testing import rehearse

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("recipes/*/*.md")])


def blocks(kind):
    fenced = re.compile(rf"^(`{{3,}}){kind}\n(.*?)^\1$", re.DOTALL | re.MULTILINE)
    return [block for page in PAGES for _, block in fenced.findall(page.read_text())]


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    """The snippets that name a file, in that file."""
    folder = tmp_path_factory.mktemp("manual")
    for block in blocks("(?:python|yaml)"):
        if name := re.search(r"^# (mine/\S+)$", block, re.MULTILINE):
            (folder / name[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / name[1]).write_text(block)
    return folder / "mine"


def snippet(marker, folder):
    """What the one Python block that holds some text defines."""
    (block,) = [block for block in blocks("python") if marker in block and not block.startswith("# mine/")]
    (folder / "snippet.py").write_text(block)
    return runpy.run_path(str(folder / "snippet.py"))


def test_every_python_snippet_is_tried_below():
    """Those that name a file are played through the manual's recipes."""
    named = [block.partition("\n")[0] for block in blocks("python") if block.startswith("# mine/")]
    assert sorted(named) == [
        f"# mine/{name}.py"
        for name in ("judges", "lookup", "products", "review", "rule", "stones", "support", "unsolved")
    ]
    assert len(blocks("python")) - len(named) == 4


def test_the_snippet_that_restores_a_conversations_prompts():
    (block,) = [block for block in blocks("python") if '"continues"' in block]
    turns = [{"messages": [1]}, {"messages": [2]}, {"messages": [3], "continues": 0}, {"messages": [4], "continues": 2}]
    exec(block, {"episode": {"turns": turns}})
    assert [turn["messages"] for turn in turns] == [[1], [2], [1, 3], [1, 3, 4]]


def test_the_readmes_workflow_shows_each_role_what_it_says(tmp_path):
    roles = {name: {"policy": name} for name in ("writer", "critic", "editor")}
    own = settings(roles=roles, workflow={"name": "tests.support.first_role"})
    workflow = snippet("async def review", tmp_path)["review"]
    (episode,) = train(scripted_arena(lambda policy, prompt, seed: f"<{policy}>", own, workflow))
    heard = {turn.role: re.findall(r"<(\w+)>", turn.messages[-1]["content"]) for turn in episode.turns}
    assert heard == {"writer": [], "critic": ["writer"], "editor": ["writer", "critic"]}
    assert episode.final.role == "editor"


def test_the_reward_snippet_tells_right_from_wrong(tmp_path):
    compute_score = snippet("def compute_score", tmp_path)["compute_score"]
    assert compute_score("", "so 7", 7) == {"score": 1, "acc": True}
    assert compute_score("", "so 8", 7) == {"score": -1, "acc": False}


def test_the_code_snippets_program_passes(tmp_path, bubblewrap):
    assert snippet("reward_fns.code", tmp_path)["result"]["score"] == 1


def test_worked_examples_give_what_they_show():
    examples = doctest.DocTestParser().get_doctest("\n".join(blocks("pycon")), {}, "manual", None, 0)
    failed, tried = doctest.DocTestRunner().run(examples)
    assert (failed, tried > 0) == (0, True)


def script(policy, prompt, seed):
    if "<capital>" in prompt:
        return "#### 7" if "Lima" in prompt else "<capital>Peru</capital>"
    return "#### 7" if "critic says" in prompt or policy == "critic" else "#### 8"


@pytest.mark.parametrize(
    ("recipe", "rewards"), [("review", [1, 1, 1]), ("lookup", [1]), ("blamed", [0, 0, 1]), ("cautious", [1, 1, 1.25])]
)
def test_the_manuals_recipes_play(mine, recipe, rewards):
    assert [turn.reward for turn in rehearse(recipe, Problem("3 + 4?", "7"), script, mine).turns] == rewards


def test_the_manuals_agents_hand_over_within_the_workflows_process(mine):
    def agents(policy, prompt, seed):
        return "<transfer_to_checker></transfer_to_checker>" if policy == "a" else "#### 7"

    episode = rehearse("support", Problem("3 + 4?", "7"), agents, mine)
    assert [(turn.role, turn.reward) for turn in episode.turns] == [("solver", 1), ("checker", 1)]


def test_the_manuals_game_is_short_and_its_perfect_player_wins_what_can_be_won(mine):
    assert len((mine / "stones.py").read_text().splitlines()) <= 25
    perfect = runpy.run_path(str(mine / "stones.py"))["perfect"]

    def script(policy, prompt, seed):
        return perfect([{"content": prompt.rpartition("<|user|>")[2]}], [], None)

    games = [rehearse("stones", Problem("", id=str(deal)), script, mine) for deal in range(4)]
    starts = [int(game.turns[0].messages[-1]["content"].split()[0]) for game in games]
    assert [game.outcomes["first"] for game in games] == [1 if stones % 3 else -1 for stones in starts]


def test_the_manuals_recipe_leaves_solved_problems_out_and_remembers_them(mine, tmp_path):
    assert rehearse("unsolved", Problem("3 + 4?", "7"), script, mine).turns
    unsolved = runpy.run_path(str(mine / "unsolved.py"))["Unsolved"]
    options = {"script": lambda *_: "#### 7", "recipe": lambda: unsolved(size=2), "save_every": 1}
    first = Run(tmp_path, total_steps=2, **options).train()
    resumed = Run(tmp_path, total_steps=3, resume_from=first.folder.checkpoint(2), **options).train()
    assert resumed.column("curriculum/solved") == [2, 4, 6]


def test_the_manuals_challenger_is_paid_for_products_that_are_sometimes_solved(mine, tmp_path):
    def script(policy, prompt, seed):
        if policy == "a":
            return ["2 * 3", "7 * 9", "none"][seed % 3]
        return "#### 6" if "2 * 3" in prompt else f"#### {63 + seed % 2}"

    arena = shipped("products", script, "+arena.recipe.tries=16", config_dir=mine)
    run = Run(tmp_path, played=arena, total_steps=arena.recipe.course().steps).train()
    *_, last = episodes = list(read_episodes(tmp_path))
    assert {episode.final.text for episode in episodes if episode.final.reward} == {"7 * 9", "#### 63"}
    assert (last.problem.text, run.column("policy/b/updated")) == ("What is 7 * 9?", [0, 0, 1, 1])


def test_the_reference_is_what_the_code_says_and_explains_every_key():
    pages = runpy.run_path(str(ROOT / "scripts/write_reference.py"))["pages"]()
    assert pages == {path.name: path.read_text() for path in ROOT.glob("docs/reference/*.md")}, "run make docs"
    assert re.findall(r"^- \*\*`\w+`\*\* \([^()]*\)\.$", pages["keys.md"], re.MULTILINE) == []


def test_the_site_builds_and_a_broken_anchor_fails_it(tmp_path):
    from mkdocs.exceptions import Abort

    build_site = runpy.run_path(str(ROOT / "scripts/build_site.py"))["build_site"]
    build_site(tmp_path / "site")
    assert (tmp_path / "site/docs/tutorial.html").exists()
    copy = copy_checkout(tmp_path / "copy")
    with (copy / "README.md").open("a") as page:
        page.write("\n[Gone](docs/data.md#gone)\n")
    with pytest.raises(Abort, match="1 warnings in strict mode"):
        build_site(tmp_path / "broken", copy)


def test_the_manuals_study_composes(mine):
    study = read_study(mine / "bonus.yaml")
    weights = [compose(study.overrides_of(arm, 1)).arena.recipe.weights.conversion for arm in study.arms]
    assert weights == [0, 2]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}


def public_api():
    """The manual's names, by module."""
    section = (ROOT / "docs/architecture.md").read_text().partition("## The public API")[2].partition("\n## ")[0]
    listed = defaultdict(set)
    for module, names in re.findall(r"^\| `([\w.]+)` \| (.*) \|$", section, re.MULTILINE):
        listed[module] |= set(re.findall(r"`(\w+)`", names))
    return listed


@pytest.mark.parametrize("name", public_api())
def test_a_public_module_has_what_the_manual_lists_and_exports_no_more(name):
    module, listed = importlib.import_module(name), public_api()[name]
    assert {name for name in listed if not hasattr(module, name)} == set()
    assert set(getattr(module, "__all__", listed)) == listed


def test_the_manual_lists_every_built_in_reward_and_recipe():
    recipes = {f"verl_arena.recipes.{path.parent.name}" for path in ROOT.glob("recipes/*/__init__.py")}
    assert {*BUILT_IN_REWARDS.values(), *recipes} - public_api().keys() == {BUILT_IN_REWARDS["verl"]}


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("recipes/*/*.py")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_a_shipped_recipe_imports_only_its_own_files_and_the_public_api(path):
    """The manual tells users to copy one."""
    imports = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
    ours = [node for node in imports if node.module.startswith("verl_arena")]
    others = [node for node in ours if not node.module.startswith(f"verl_arena.recipes.{path.parent.name}")]
    used = {(node.module, alias.name) for node in others for alias in node.names}
    assert used - {(module, name) for module, names in public_api().items() for name in names} == set()
