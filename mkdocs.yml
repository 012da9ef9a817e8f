site_name: tfrecord-fs
theme: readthedocs
nav:
  - index.md
  - records.md
  - cloud.md
  - other-stores.md
  - random-access.md
  - tables.md
  - queries.md
  - etl.md
  - dask.md
  - training.md
  - data-cache.md
  - tfds.md
  - command-line.md
  - looking.md
  - convert.md
  - damage.md
  - publishing.md
  - parsing.md
  - payloads.md
  - filesystem.md
  - fixed-length.md
  - tf-data.md
  - migrating.md
  - guarantees.md
  - performance.md
  - api.md
  - index-format.md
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
