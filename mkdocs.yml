# `make docs` builds it.
site_name: verl-arena
strict: true
use_directory_urls: false
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
markdown_extensions: [tables, pymdownx.superfences, pymdownx.highlight, toc]
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
nav:
  - README.md
  - Tutorial: docs/tutorial.md
  - Coming from verl: docs/coming-from-verl.md
  - Concepts: docs/concepts.md
  - Results:
      - docs/results.md
      - docs/results/blame.md
      - docs/results/team.md
      - docs/results/routing.md
      - docs/results/agon.md
      - docs/results/svamp.md
      - docs/results/app.md
      - docs/results/scope.md
      - docs/results/league.md
      - docs/results/overlap.md
      - docs/results/demos.md
  - How to:
      - docs/programs.md
      - docs/workflows.md
      - docs/tools.md
      - docs/games.md
      - docs/data.md
      - docs/rewards.md
      - docs/code-reward.md
      - docs/credit.md
      - docs/roles.md
      - docs/recipes.md
      - docs/self-play.md
      - docs/models.md
      - docs/warm-start.md
      - docs/watching.md
      - docs/report.md
      - docs/flat-reward.md
      - docs/studies.md
      - docs/gpu.md
      - docs/clusters.md
  - Methods:
      - recipes/agon/README.md
      - recipes/scope/README.md
      - recipes/cofi/README.md
      - recipes/shapley/README.md
      - recipes/at_grpo/README.md
      - recipes/r_zero/README.md
      - recipes/distill/README.md
      - recipes/games/README.md
  - Reference:
      - docs/reference/api.md
      - docs/reference/keys.md
      - docs/reference/metrics.md
      - docs/reference/refused.md
      - docs/commands.md
      - docs/gateway.md
      - docs/configuration.md
      - docs/supported-models.md
      - docs/performance.md
      - docs/architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
