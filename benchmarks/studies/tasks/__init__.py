"""The studies' generated tasks. A run loads these files by path, so they import nothing from `benchmarks`.

Each has `problem(rng)`, which gives a question and its gold, `lesson(question, gold, rng)`, which gives a prompt and
an answer to teach the tiny model, and `LESSON_STEPS`. Any `WORDS` get a token each, and any `passages()` are
its corpus.
"""
