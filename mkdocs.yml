site_name: seqbayes
# The site has the repository's layout, so that a link to an example or to the source works in both.
docs_dir: .
exclude_docs: |
  .*
  __pycache__/
  /build/
  /dist/
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy]

markdown_extensions: [pymdownx.superfences]

plugins:
  - search
  - same-dir
  - mkdocstrings:
      handlers:
        python:
          options:
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - seqbayes: README.md
  - Start:
      - docs/index.md
      - docs/tutorial.md
      - docs/examples.md
      - docs/filterpy.md
  - Models and data:
      - docs/model.md
      - docs/ready-models.md
      - docs/time.md
      - docs/files.md
  - Filtering:
      - docs/methods.md
      - docs/results.md
      - docs/evaluation.md
      - docs/smoothing.md
      - docs/ensembles.md
      - docs/streams.md
      - docs/command-line.md
      - docs/own-filter.md
  - Inference:
      - docs/parameters.md
      - docs/inversion.md
      - docs/montecarlo.md
  - Look up:
      - docs/pairings.md
      - docs/formats.md
      - docs/performance.md
      - docs/reference.md
  - Project:
      - benchmarks/README.md
      - data/README.md
      - CHANGELOG.md
      - CONTRIBUTING.md
      - Licence: LICENSE.md
