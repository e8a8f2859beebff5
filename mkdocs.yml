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
            members_order: source
            show_root_heading: true
            show_source: false
nav:
  - Quick start: index.md
  - Concepts: concepts.md
  - Wrappers: wrappers.md
  - Environments: environments.md
  - Suites:
      - All suites: suites.md
      - Physics: suites-physics.md
      - Games: suites-games.md
  - Several agents: agents.md
  - Experiments: experiments.md
  - Examples: examples.md
  - Bridges: bridges.md
  - Command line: cli.md
  - Devices and hosts: scaling.md
  - Performance: performance.md
  - Coming from another library: migrating.md
  - API reference: api.md
