site_name: expframe
site_description: Train, sweep and regression-check PyTorch vision experiments from one command
site_dir: build/site
use_directory_urls: false  # so that the pages also open from the disk, though search needs a server
exclude_docs: |
  *.py
  __pycache__/
theme:
  name: material
  font: false  # nothing is fetched
  features: [content.code.copy, navigation.sections, navigation.footer]
plugins: [search]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Overview: index.md
  - tutorial.md
  - Guides:
      - guides/port-a-script.md
      - guides/from-lightning.md
      - guides/from-hydra.md
      - guides/add-a-model.md
      - guides/add-a-metric.md
      - guides/add-a-task.md
      - guides/use-a-run-in-python.md
      - guides/papers-table.md
      - guides/find-what-changed.md
      - guides/gate-in-ci.md
      - guides/run-on-a-cluster.md
  - Topics:
      - configuration.md
      - data.md
      - shards.md
      - transforms.md
      - training.md
      - pretrained.md
      - methods.md
      - scripts.md
      - runs.md
      - analysis.md
      - sweeps.md
      - gates.md
      - traces.md
      - ranks.md
      - devices.md
      - deployment.md
      - safety.md
      - extending.md
  - Tasks:
      - detection.md
      - depth.md
      - sparse-matching.md
      - dense-matching.md
      - posed-images.md
      - benchmarks.md
      - published-weights.md
  - Reference:
      - glossary.md
      - reference/verbs.md
      - reference/keys.md
      - reference/models.md
      - reference/datasets.md
      - reference/tasks.md
      - reference/choices.md
      - reference/transforms.md
      - reference/api.md
      - status.md
      - measurements.md
  - Development:
      - contributing.md
      - architecture.md
