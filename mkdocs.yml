site_name: tfrecord-fs
theme: readthedocs
nav:
  - Start:
      - Overview: index.md
      - migrating.md
  - Read and write:
      - records.md
      - random-access.md
      - tables.md
      - features.md
  - Query and transform:
      - queries.md
      - convert.md
      - dask.md
      - etl.md
  - Train:
      - training.md
      - robotics.md
      - selections.md
      - tfds.md
      - parsing.md
      - data-cache.md
  - Look and check:
      - viewer.md
      - command-line.md
      - statistics.md
      - damage.md
  - Connect to storage:
      - sources.md
      - cloud.md
      - other-stores.md
      - publishing.md
  - Use other formats:
      - messages.md
      - tensorboard.md
      - tf-data.md
      - fixed-length.md
      - filesystem.md
  - Reference:
      - api.md
      - settings.md
      - guarantees.md
      - performance.md
      - index-format.md
  - Contribute:
      - architecture.md
      - development.md
exclude_docs: "*.py"
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/doctest_examples.py]
            show_root_heading: true
            show_source: false
            heading_level: 3
            separate_signature: true
            inherited_members: true
            docstring_options:
              warnings: false
