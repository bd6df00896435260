"""Small backbones on disk, so that tests need no download."""

import json

import safetensors.torch
import torch
from reference import stock_resnet


def write_resnet(path, seed=0):
    """A torchvision ResNet-18 whose BatchNorm statistics are not the trivial ones."""
    torch.manual_seed(seed)
    model = stock_resnet(norm="batch")
    with torch.no_grad():
        model(torch.randn(4, 3, 32, 32))
    safetensors.torch.save_file(model.state_dict(), path)
    return model.eval()


def write_transformer(folder, kind="vit"):
    import transformers

    torch.manual_seed(0)
    if kind == "vit":
        sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
        config = transformers.ViTConfig(image_size=24, patch_size=8, num_hidden_layers=3, **sizes)
        model = transformers.ViTForImageClassification(config)  # whose file has no pooler
    else:
        config = transformers.ConvNextConfig(hidden_sizes=[4, 8, 12], depths=[1] * 3, num_stages=3)
        model = transformers.ConvNextModel(config)
    model.save_pretrained(folder)
    inputs = {"size": {"shortest_edge": 24}, "image_mean": [0.1, 0.2, 0.3], "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(inputs))
    return model.base_model.eval()


def write_timm(folder, name="test_vit", **arguments):
    import timm
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    model = timm.create_model(name, **arguments)
    save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return model.eval()


def write_text_encoder(folder, words=("a", "b", "c")):
    import transformers

    torch.manual_seed(0)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(vocab_size=len(tokens), num_hidden_layers=2, **sizes)
    model = transformers.BertModel(config)
    model.save_pretrained(folder)
    return model.eval()
