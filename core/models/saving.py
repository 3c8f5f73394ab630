"""Writing a model with all of its weights, so that it loads and samples as the one that it came from."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from transformers import GenerationConfig
from transformers.utils import GENERATION_CONFIG_NAME, cached_file

from verl_arena.models.families import is_multimodal
from verl_arena.models.settings import ModelSettings, load_tokenizer

_PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json")


def save_weights(model: Any, folder: str | Path, weights: Mapping[str, Any] | None = None) -> None:
    """Write the model's configs, and its own weights or the given ones.

    transformers loads generation settings that it refuses to save, such as a temperature without `do_sample`. They are
    written as they were read, because vLLM uses them.
    """
    generation = model.generation_config
    model.generation_config = GenerationConfig()
    try:
        model.save_pretrained(folder, state_dict=weights)
    finally:
        model.generation_config = generation
    generation.to_json_file(Path(folder, GENERATION_CONFIG_NAME))


def save_model(model: Any, origin: ModelSettings, folder: Path) -> None:
    """Write the model with the tokenizer of its origin, and the files that vLLM needs to load a multimodal one."""
    save_weights(model, folder)
    load_tokenizer(origin).save_pretrained(folder)
    for name in _PROCESSOR_FILES if is_multimodal(model.config) else ():
        found = None
        with suppress(OSError):
            found = cached_file(origin.path, name)
        if found:
            shutil.copyfile(found, folder / name)
