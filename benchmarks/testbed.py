"""Where the model and the corpus of `benchmarks.facts` go, and where the configs for them and for timings are."""

from pathlib import Path

FOLDER = Path("build/testbed")
CONFIGS = Path(__file__).parent / "configs"
