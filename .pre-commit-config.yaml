repos:
  - repo: local
    hooks:
      - id: lint
        name: make lint
        entry: make lint
        language: system
        types: [python]
        pass_filenames: false
      - id: docs
        name: make docs
        entry: make docs
        language: system
        files: ^(conf|docs|src)/|^mkdocs\.yml$
        pass_filenames: false
