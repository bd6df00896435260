import pytest
import torch
from reference import our_model, stock_resnet

from oneshot_fl.errors import UserError
from oneshot_fl.models.live_taps import full_weights, use_live_taps


def inputs(size=32):
    return torch.randn(3, 3, size, size, generator=torch.Generator().manual_seed(0))


def trained_stock():
    """A BatchNorm network whose statistics, scales and kernel sizes are not the fresh ones."""
    torch.manual_seed(0)
    model = stock_resnet(norm="batch", classes=1000)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.mul_(5 if parameter.dim() == 4 else 0.5)
        for _ in range(20):
            model(inputs())
    return model.eval()


@pytest.mark.parametrize(
    ("name", "norm", "size"),
    [("resnet18", "group", 32), ("resnet18", "batch", 28), ("resnet18", "group", 16),
     ("resnet18", "frozen_batch", 64), ("resnet50", "group", 32)],
)  # fmt: skip
def test_saved_weights_load_into_torchvision_and_give_its_logits(name, norm, size):
    ours, stock = our_model(size, model=name, norm=norm), stock_resnet(name, norm)
    use_live_taps(ours)
    stock.load_state_dict(full_weights(ours))
    with torch.no_grad():
        torch.testing.assert_close(
            ours.eval()(inputs(size)), stock.eval()(inputs(size)), rtol=1e-3, atol=1e-3
        )


def test_live_taps_leave_resnet18_with_4_million_parameters():
    model = our_model()
    use_live_taps(model)
    idle = 3 * 8 * 512 * 512 + 5 * 256 * 512
    stock = sum(p.numel() for p in stock_resnet().parameters())
    assert sum(p.numel() for p in model.parameters() if p.dim()) == stock - idle


def test_layers_and_their_order():
    counts = {"resnet8": 8, "resnet10": 10, "resnet18": 18, "resnet26": 26, "resnet50": 50}
    for name, count in counts.items():
        model = our_model(model=name, width=4)
        layers = model.layers()
        assert len(layers) == count
        listed = [p for layer in layers for module in layer for p in module.parameters()]
        assert sorted(map(id, listed)) == sorted(map(id, model.parameters()))


@pytest.mark.parametrize("width", [1, 4, 9])
def test_a_narrow_group_norm_model_still_sees_its_input(width):
    assert our_model(width=width)(inputs()).std(dim=0).mean() > 0.01


def test_resnet8_has_the_shape_of_fens():
    model = our_model(model="resnet8", norm="batch")
    assert model.conv1.weight.shape == (128, 3, 3, 3)
    assert [group[0].conv2.out_channels for group in model.groups] == [128, 256, 512]
    assert model.fc.in_features == 2048
    assert model(inputs()).shape == (3, 10)


def test_random_weights_are_drawn_as_torchvision_draws_them():
    stock = stock_resnet().state_dict()
    for name, value in our_model().state_dict().items():
        if value.numel() > 10:
            assert float(value.square().mean()) == pytest.approx(
                float(stock[name].square().mean()), rel=0.1
            )


def test_pretrained_convolutions_get_fresh_group_norms_and_a_new_classifier():
    source = trained_stock().state_dict()
    ours, fresh = (
        our_model(weights="file", pretrained=source).state_dict(),
        our_model().state_dict(),
    )
    for name, value in ours.items():
        assert torch.equal(value, source[name] if value.dim() == 4 else fresh[name]), name


def test_group_norm_weights_are_kept_when_the_source_has_them():
    source = stock_resnet().state_dict()
    source["bn1.weight"].fill_(3)
    assert our_model(weights="file", pretrained=source).bn1.weight.eq(3).all()


@pytest.mark.parametrize("norm", ["group", "frozen_batch"])
def test_rescaling_sets_the_norms_and_keeps_the_function(norm):
    source = trained_stock().state_dict()
    plain, scaled = (
        our_model(weights="f", pretrained=source, norm=norm, rescale=s) for s in (None, 0.5)
    )
    with torch.no_grad():
        torch.testing.assert_close(scaled(inputs()), plain(inputs()), rtol=1e-2, atol=1e-3)
        ratio = scaled.layer3[0].conv1.weight.norm() / stock_resnet().layer3[0].conv1.weight.norm()
    assert float(ratio) == pytest.approx(0.5, rel=0.01)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "resnet10"}, "an extra"),
        ({"model": "resnet26"}, "lack"),
        ({"stem": "cifar"}, "of shape"),
        ({"norm": "batch"}, "lack bn1.running_mean"),
    ],
)
def test_weights_that_do_not_fit_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        our_model(weights="file", pretrained=stock_resnet().state_dict(), **settings)


def test_asking_for_weights_never_gives_random_ones():
    with pytest.raises(ValueError, match="does not match"):
        our_model(weights="imagenet")
