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
  - Tutorial:
      - Quick start: index.md
      - Concepts: concepts.md
      - Examples: examples.md
  - How-to guides:
      - Use your trainer: trainers.md
      - PyTorch trainers: pytorch.md
      - Coming from another library: migrating.md
      - Environments: environments.md
      - Robots: robots.md
      - Several agents: agents.md
      - Experiments: experiments.md
      - Recipes: recipes.md
      - Play with the keyboard: play.md
      - Datasets: datasets.md
      - Export a wheel: export.md
      - Devices and hosts: scaling.md
      - Debugging: debugging.md
  - Reference:
      - Wrappers: wrappers.md
      - Suites: suites.md
      - Physics suites: suites-physics.md
      - Game suites: suites-games.md
      - Atari, envpool and Gymnasium: host.md
      - Bridges: bridges.md
      - Command line: cli.md
      - The native backend: native.md
      - Operations in the native backend: native-operations.md
      - Inside the compiler: compiler.md
      - Performance: performance.md
      - API reference: api.md
