site_name: napari-retseg
site_description: Segment and measure the blood vessels in retinal photographs
use_directory_urls: false # so that the site opens from disk

theme:
  font: false # the default fonts are fetched from a third party
  features: [navigation.sections, content.code.copy]

nav:
  - index.md
  - tutorial.md
  - Studies:
      - cohorts.md
      - metadata.md
      - review.md
      - graders.md
      - change.md
      - report.md
      - publishing.md
  - Methods:
      - methods.md
      - network.md
      - level-set.md
      - anatomy.md
      - measurements.md
      - teaching.md
      - painted-classes.md
  - Interfaces:
      - widgets.md
      - scripting.md
      - command-line.md
      - api.md
      - files.md
      - image-types.md
      - model-files.md
  - Figures:
      - results.md
      - speed.md
      - reproduction.md
  - architecture.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
