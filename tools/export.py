"""Write a run's policies as PEFT adapters or whole models, or one adapter merged into its base.

verl-arena export RUN OUT                                        OUT/POLICY for each policy
verl-arena export RUN OUT --merge --policy a                     a whole model
verl-arena export --verl-recipe NAME [OUT] --verl-commit ID      a recipe, in the verl-recipe repository's form
"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path

from verl_arena.errors import ArenaError
from verl_arena.hydra_config.compose import saved_config
from verl_arena.hydra_config.settings import sealed_settings_of
from verl_arena.storage.run_folder import Manifest, RunFolder, is_whole_model
from verl_arena.tools.new import require_new
from verl_arena.tools.verl_recipe import export_recipe
from verl_arena.utils.files import written_aside
from verl_arena.utils.progress import doing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="a run or a checkpoint, then a new folder")
    parser.add_argument("--policy", action="append", help="only this policy; repeat it for several")
    parser.add_argument("--merge", action="store_true", help="write a whole model and its tokenizer to OUT")
    parser.add_argument(
        "--dtype",
        choices=("float32", "bfloat16", "float16"),
        default="float32",
        help="of a merged model; 16 bits round small updates away (default: %(default)s)",
    )
    parser.add_argument("--verl-recipe", metavar="NAME", help="export this recipe, by default to verl-recipe/NAME")
    parser.add_argument("--config-dir", type=Path, metavar="DIR", help="where recipe/NAME.yaml is (default: NAME)")
    parser.add_argument("--verl-commit", metavar="ID", help="the verl commit to pin")
    parser.add_argument("--verl-tag", metavar="TAG", help="the tag of that commit (default: the tested release)")


def run(args: argparse.Namespace) -> None:
    _refuse_idle_options(args)
    if args.verl_recipe and len(args.paths) < 2:
        (output,) = args.paths or [Path("verl-recipe", args.verl_recipe)]
        require_new(output)
        export_recipe(args.verl_recipe, args.config_dir, output, args.verl_commit, args.verl_tag)
        print(f"{output}: {args.verl_recipe}" + ("" if args.verl_commit else ", pinned by tag only; see --verl-commit"))
    elif len(args.paths) == 2 and not args.verl_recipe:
        args.run_folder, args.output = args.paths
        _export_policies(args)
    else:
        raise ArenaError("Give RUN and OUT, or --verl-recipe NAME and at most OUT.")


def _refuse_idle_options(args: argparse.Namespace) -> None:
    has_dtype = args.dtype != "float32"
    for flag, value in {"--policy": args.policy, "--merge": args.merge, "--dtype": has_dtype}.items():
        if value and args.verl_recipe:
            raise ArenaError(f"{flag} is for a run's policies, and does not go with --verl-recipe.")
    for_recipes = {"--config-dir": args.config_dir, "--verl-commit": args.verl_commit, "--verl-tag": args.verl_tag}
    for flag, value in for_recipes.items():
        if value and not args.verl_recipe:
            raise ArenaError(f"{flag} goes with --verl-recipe only.")
    if has_dtype and not args.merge:
        raise ArenaError("--dtype needs --merge. Without it, the policies are copied as they are stored.")


def _export_policies(args: argparse.Namespace) -> None:
    folder, checkpoint = RunFolder.locate(args.run_folder)
    manifest = Manifest.read(checkpoint)
    policies = list(dict.fromkeys(args.policy or manifest.updates))
    for policy in policies:
        if policy not in manifest.updates:
            raise ArenaError(f"{checkpoint} has no policy {policy!r}, only {', '.join(manifest.updates)}.")
    if args.merge and len(policies) > 1:
        raise ArenaError(f"A merged model holds one policy. Choose among {', '.join(policies)} with --policy.")
    require_new(args.output)
    with written_aside(args.output, merge=True) as aside:
        aside.mkdir()
        if args.merge:
            _merge(folder, checkpoint / "policies" / policies[0], args.dtype, aside)
        else:
            for policy in policies:
                shutil.copytree(checkpoint / "policies" / policy, aside / policy)
    alike: dict[str, list[str]] = {}
    for policy in policies:
        what = "merged into" if args.merge else "as adapters for"
        what = "full weights, trained from" if is_whole_model(checkpoint / "policies" / policy) else what
        alike.setdefault(f"{what} {manifest.base_of(policy)}", []).append(policy)
    for what, names in alike.items():
        print(f"{args.output}: {', '.join(names)} at step {manifest.step}, {what}")


@doing("merging")
def _merge(folder: RunFolder, policy: Path, dtype: str, output: Path) -> None:
    import torch
    from peft import PeftModel

    from verl_arena.models.families import load_model
    from verl_arena.models.saving import save_model

    base = sealed_settings_of(saved_config(folder)).model_of(policy.name)
    if is_whole_model(policy):
        model = load_model(replace(base, path=str(policy)), dtype=torch.float32)
    else:
        model = PeftModel.from_pretrained(load_model(base, dtype=torch.float32), policy).merge_and_unload()
    save_model(model.to(getattr(torch, dtype)), base, output)
