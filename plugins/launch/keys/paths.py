"""Short ways to write verl's config keys."""

ACTOR, MODEL, ROLLOUT = (f"actor_rollout_ref.{part}" for part in ("actor", "model", "rollout"))
OPTIMIZERS = (f"{ACTOR}.optim", "critic.optim")
ENGINES = (f"{ACTOR}.fsdp_config", "critic.fsdp")
MODELS = (MODEL, "critic.model")


def under(sections: str | tuple[str, ...], names: str) -> list[str]:
    """Each of the names, which white space separates, in each section. `NAME.*` stands for all that is below NAME."""
    sections = (sections,) if isinstance(sections, str) else sections
    return [f"{section}.{name}" for section in sections for name in names.split()]
