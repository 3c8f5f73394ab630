"""The work that the trainers and samplers are timed on. TRL's environment reads this too, so it imports nothing."""

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAMPLES, TOKENS, RANK, TEMPERATURE = 8, 48, 16, 1.0
REPEATS = 3
"""Timed after one warm-up. The median counts."""
RESULT = "measured: "
"""Precedes the figure that a script in another environment prints."""
# As long as SVAMP's problems, which average 32 words.
PROBLEMS = [
    "A baker made 46 rolls in the morning and 27 more after lunch. By closing time she had sold 58 of them. "
    "How many rolls were still left on the shelf?",
    "There are 9 rows of seats in a small theatre, with 14 seats in each row. For the evening show 37 seats stayed "
    "empty. How many people came to watch the show?",
    "A class collected 135 cans for recycling and packed them into boxes that hold 15 cans each. They then found 4 "
    "more empty boxes. How many boxes did they fill with cans?",
    "On Monday a gardener planted 23 tulips and 18 roses. On Tuesday he planted twice as many tulips as the day "
    "before. How many tulips did he plant on the two days together?",
]
