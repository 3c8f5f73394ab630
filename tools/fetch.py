"""Download a run's model and data into the caches, for nodes that are offline.

  verl-arena fetch +recipe=agon scale=paper

Give it the run's own overrides. Then run with HF_HUB_OFFLINE=1 and the same HF_HOME and XDG_CACHE_HOME.
"""

import argparse
from pathlib import Path

from verl_arena.errors import ArenaError
from verl_arena.hydra_config.compose import compose_recipe
from verl_arena.hydra_config.paths import make_paths_absolute
from verl_arena.hydra_config.problems import read_splits
from verl_arena.hydra_config.settings import sealed_settings_of
from verl_arena.recipe import load_recipe
from verl_arena.settings.instances import needed_instances

# Repositories often hold the same weights in other formats too.
_UNUSED = ["original/*", "onnx/*", "runs/*", "*.onnx", "*.gguf", "*.h5", "*.msgpack", "*.ot", "*.pth", "*.tflite"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="+", metavar="KEY=VALUE", help="as for training, with +recipe=NAME")
    parser.add_argument("--config-dir", type=Path, metavar="DIR", help="where recipe/NAME.yaml is")


def run(args: argparse.Namespace) -> None:
    from huggingface_hub import snapshot_download

    config = compose_recipe(args.overrides, args.config_dir)
    make_paths_absolute(config)
    settings = sealed_settings_of(config)
    recipe = load_recipe(settings)
    print(f"scale={config.hydra.runtime.choices.scale}")
    models = [instance.model for instance in needed_instances(settings, settings.arena.game)]
    names = [name for model in models for name in (model.path, model.tokenizer_path)]
    for name in dict.fromkeys(filter(None, [*names, config.critic.enable and config.critic.model.path])):
        try:
            print(f"model {name}: {name if Path(name).is_dir() else snapshot_download(name, ignore_patterns=_UNUSED)}")
        except Exception as error:
            # The hub's client passes on the exceptions of its HTTP library, with no common base.
            raise ArenaError(f"Cannot fetch the model {name}: {error}") from None
    if course := recipe.course():
        print(course.header[0])
    has_train_files = bool(config.data.train_files) and not course
    if has_train_files or config.data.val_files:
        train, val = read_splits(config, settings, training=has_train_files)
        print(f"data: {len(train):,} problems to train and {len(val):,} to validate")
    elif not course:
        print("data: none is named")
