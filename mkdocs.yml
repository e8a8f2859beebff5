site_name: enfold
theme: readthedocs
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            # The constructors of frozen pytrees are generated; the tests hold docstrings to them.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            members_order: source
            show_root_heading: true
            show_source: false
nav:
  - Quick start: index.md
  - Use your trainer: trainers.md
  - Concepts: concepts.md
  - Wrappers: wrappers.md
  - Environments: environments.md
  - Suites:
      - All suites: suites.md
      - Physics: suites-physics.md
      - Atari, envpool and Gymnasium: host.md
      - Games: suites-games.md
  - Several agents: agents.md
  - Experiments: experiments.md
  - Recipes: recipes.md
  - Examples: examples.md
  - Bridges: bridges.md
  - PyTorch trainers: pytorch.md
  - Export a wheel: export.md
  - Datasets: datasets.md
  - Debugging: debugging.md
  - Command line: cli.md
  - Play with the keyboard: play.md
  - Devices and hosts: scaling.md
  - The native backend: native.md
  - Operations in the native backend: native-operations.md
  - Performance: performance.md
  - Coming from another library: migrating.md
  - API reference: api.md
