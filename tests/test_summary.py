import pytest

from tests.timing import assert_linear
from verl_arena.errors import ArenaError
from verl_arena.recipes.agon.summary import CUT_OFF, NO_WORKING, is_visible, same_answer, stated_answer, summarize

DRAFT = r"""Perhaps 999.</think>
1. Each crate holds 300 pears.
2. Four crates hold $4 \times 300 = 1,200$ pears, worth \$1200.00 or 12000 dimes.

That settles it. So the total is:
\[
\boxed{1200}
\]"""
WORKING = r"""1. Each crate holds 300 pears.
2. Four crates hold $4 \times 300 = {}$ pears, worth \${} or 12000 dimes.

That settles it."""


def test_everywhere_cuts_the_statement_and_masks_the_value():
    assert summarize(DRAFT) == WORKING.format("[hidden]", "[hidden]")


def test_statement_only_cuts():
    assert summarize(DRAFT, hide="statement") == WORKING.format("1,200", "1200.00")


def test_an_unknown_mode_is_refused():
    with pytest.raises(ArenaError, match="'nowhere'"):
        summarize("<think>", hide="nowhere")


@pytest.mark.parametrize(
    ("draft", "notice"),
    [(r"<think>It is \boxed{7}", CUT_OFF), ("", NO_WORKING), (r"Hm.</think>The answer is $\boxed{7}$.", NO_WORKING)],
)
def test_a_draft_with_nothing_to_show_gets_a_notice(draft, notice):
    assert summarize(draft) == notice
    assert not is_visible("no", notice)


@pytest.mark.parametrize(
    ("draft", "answer", "summary"),
    [
        ("3 + 4 = 7 #### 7", "7", "3 + 4 = [hidden]"),
        (r"Adding, $3 + 4 = \boxed{7}$.", "7", "Adding, $3 + 4 = [hidden]$."),
        ("Add 3 and 4.\n<answer>\n7\n</answer>", "7", "Add 3 and 4."),
        ("$$3 + 4$$\n$$7$$\n**Final Answer**\n$$\n\\boxed{7}\n$$", "7", "$$3 + 4$$\n$$[hidden]$$"),
        (r"It is \boxed{7}. Check: 7 - 4 = 3.", "7", "Check: [hidden] - 4 = 3."),
        (r"Not 17, 7.5 or 0.7, but seven. \boxed{7}", "7", "Not 17, 7.5 or 0.7, but [hidden]."),
        ("1. Add.\n2. Get 2.\n**Step 2:** stop.\n\\boxed{2}", "2", "1. Add.\n2. Get [hidden].\n**Step 2:** stop."),
        (r"So x = -4. \boxed{x = -4}", "x = -4", "So x = -[hidden]."),
        (r"Roots 2 and 9 sum to 11. \boxed{2, 9}", "2, 9", "Roots [hidden] and [hidden] sum to 11."),
        (r"3 of 4: 3/4, \dfrac34, 0.75. \boxed{\frac{3}{4}}", r"\frac{3}{4}", "3 of 4: [hidden], [hidden], [hidden]."),
        (r"$2 \sqrt{3}$, not $12\sqrt3$. \boxed{2\sqrt3}", r"2\sqrt3", r"$[hidden]$, not $12\sqrt3$."),
        (r"East is at least as near. \boxed{\text{east}}", r"\text{east}", "[hidden] is at least as near."),
        (r"3 + 4 = 7. So \boxed{7}, or \boxed{8", "7", "3 + 4 = [hidden]."),
        ("6 * 12 = 72\n**Answer:** In 6 days Mia reads **72 pages**.", "72", "6 * 12 = [hidden]"),
        ("6 * 12 = 72. The answer is 72 after 6 days.\nBye.", "72", "6 * 12 = [hidden]. Bye."),
        ("6 * 12 = 72\n### Final Answer\n\\[\n72\n\\]", "72", "6 * 12 = [hidden]"),
        ("The answer is a product.\n6 * 12 = 72\nShe has 72.", "72", "The answer is a product.\n6 * 12 = [hidden]"),
        ("Nobody knows.", None, "Nobody knows."),
    ],
)
def test_hides_the_stated_answer(draft, answer, summary):
    assert (stated_answer(draft), summarize(draft)) == (answer, summary)
    assert not is_visible(answer, summary)


@pytest.mark.parametrize("hide", ["everywhere", "statement"])
@pytest.mark.parametrize("ending", ["\n```\nIt takes 1 pass.", ""])
def test_the_last_code_block_is_the_answer(hide, ending):
    program = "#### 1\nprint(sum(xs) + 1)"
    draft = f"Sum, then add 1.\n```\nxs = read()\n```\nIn full.\n```python\n{program}{ending}"
    summary = summarize(draft, hide)
    assert stated_answer(draft) == program
    assert summary.startswith("Sum, then add 1.\n```\nxs = read()\n```")
    assert "print" not in summary


def test_code_is_working_when_a_box_follows():
    assert summarize("```python\nprint(3 + 4)\n```\nIt prints \\boxed{7}.") == "```python\nprint(3 + 4)\n```"


def test_an_answer_announced_after_code_is_hidden_with_it():
    assert summarize("Add to get 7.\n```python\nprint(3 + 4)\n```\nThe answer is 7.") == "Add to get [hidden]."


@pytest.mark.parametrize(
    ("answer", "summary", "visible"),
    [
        ("1200", r"costs \$1{,}200.00", True),
        ("12", "120 or 1.2 or 312", False),
        ("2", "1. Add.\n2. Stop at Step 2.", False),
        ("2", "1. Add.\n2. Get 2.", True),
        ("21", "twenty-one pears", True),
        ("0.75", r"\frac{3}{4} of it", True),
        (r"2\sqrt{3}", r"so $2 \sqrt 3$", True),
        (r"2\sqrt{3}", r"so $2\sqrt{35}$", False),
    ],
)
def test_is_visible(answer, summary, visible):
    assert is_visible(answer, summary) is visible


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ("1,200", r"\$1200.00", True),
        (r"\dfrac{1}{2}", "x = 0.5", True),
        (r"\left( 1, 2 \right)", "(1,2)", True),
        ("5", "-5", False),
        ("x + 1", "x + 2", False),
        (None, None, False),
    ],
)
def test_same_answer(a, b, same):
    assert same_answer(a, b) is same


@pytest.mark.parametrize("unit", ["\\boxed{1} ", "1", "`", "```\n", " ", "\n", "\\[", "\\(1", "answer is ", "*", "x "])
def test_degenerate_drafts_are_summarized_in_linear_time(unit):
    def read(size):
        text = unit * (size // len(unit))
        for draft in (text, f"{text}\n\\boxed{{1/2}}", f"The answer is {text}"):
            is_visible(stated_answer(draft), summarize(draft))

    assert_linear(read, 50_000)
