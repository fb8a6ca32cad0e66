site_name: loglin-core
site_description: Fast log-linear models for Python
site_dir: build/site
use_directory_urls: false # so that the site can be read from a disk, without a server

theme:
  name: readthedocs
  highlightjs: false # Pygments highlights the code, so no page needs the network
  navigation_depth: 4
extra_css: [site/manual.css]
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/site/hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc
  - pymdownx.superfences
  - pymdownx.highlight:
      noclasses: true
      pygments_style: default

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/site/public_api.py]
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^__init__$"]
            merge_init_into_class: true
            group_by_category: false
            members_order: source
            separate_signature: true
            line_length: 1000 # The browser wraps signatures, which spares a call of a formatter for each.
            show_if_no_docstring: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Start:
      - Home: index.md
      - Overview: overview.md
      - Tutorial: tutorial.md
      - Recipes: recipes.md
      - Choosing: choosing.md
  - Models:
      - Spans in raw text: spans.md
      - Taggers: taggers.md
      - Classifiers: classifiers.md
      - Estimates and their errors: statistics.md
      - Series of numbers: series.md
      - Language models and alignment: text.md
      - Grammars: grammars.md
      - Networks: networks.md
  - Using them:
      - Features: features.md
      - Training: training.md
      - Long runs and clusters: clusters.md
      - Serving: serving.md
      - Pipelines: pipelines.md
      - PyTorch: torch.md
      - Kernels and chains: kernels.md
      - The command: command.md
      - Files: formats.md
  - Moving from:
      - CRFsuite: crfsuite.md
      - CRF++ and Wapiti: crfpp-and-wapiti.md
      - KenLM: kenlm.md
      - hmmlearn: hmmlearn.md
      - scikit-learn, NLTK and others: moving.md
  - API reference:
      - Contents: reference/index.md
      - All models: reference/model.md
      - Taggers and spans: reference/taggers.md
      - Hidden Markov models: reference/hmms.md
      - Classifiers: reference/classifiers.md
      - Language models and alignment: reference/text.md
      - Grammars: reference/grammars.md
      - Networks: reference/networks.md
      - Features: reference/features.md
      - Structures, kernels and solvers: reference/kernels.md
      - Formats and metrics: reference/formats.md
      - PyTorch and pictures: reference/integrations.md
      - Stand-ins: reference/compat.md
      - The command: reference/command.md
  - Background:
      - Where Z goes: where-z-goes.md
      - Performance: performance.md
      - Glossary: glossary.md
      - Building: building.md
      - Architecture: architecture.md
      - Contributing: contributing.md
      - Changelog: changelog.md
