# For the rules that use torch. Its CUDA 12.6 build runs on V100, A100 and H100, and on the CPU.
# pip prefers that build to the default one; the rule check_torch_build confirms which it got.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - --extra-index-url https://download.pytorch.org/whl/cu126
      - torch==2.14.1
      - torchvision==0.29.1
      - huggingface_hub>=2,<3
      - peft>=0.18,<1
      - timm>=1.0.20,<2
      - transformers>=5,<6
      - pillow>=11
      - platformdirs>=4,<5
      - rich>=14
      - numpy>=2,<3
      - pydantic>=2.12,<3
      - pyyaml>=6,<7
      - safetensors>=0.6,<1
