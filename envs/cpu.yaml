# For the rules that need no torch: data, ensembling, tables and figures.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - jinja2>=3.1,<4
  - matplotlib-base>=3.9,<4
  - numpy>=2,<3
  - pandas>=2.2,<4
  - pillow>=11
  - pyarrow>=18
  - pydantic>=2.12,<3
  - pyyaml>=6,<7
  - rich>=14
  - safetensors>=0.6,<1
  - scipy>=1.14,<2
  - seaborn>=0.13,<0.14
  - pip
  - pip:
      - opendp>=0.16,<0.17
      - tokenizers>=0.22,<1
