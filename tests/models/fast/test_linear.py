import pytest
import torch

from pet.models.fast.onednn import MIN_SIDE, OneDnnLinear


@pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="needs torch with oneDNN")
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("frozen", [True, False])
def test_onednn_gives_the_outputs_and_gradients_of_the_plain_layer(bias, frozen):
    torch.manual_seed(0)
    layer = torch.nn.Linear(MIN_SIDE + 8, MIN_SIDE + 3, bias=bias)
    layer.weight.requires_grad_(not frozen)
    inputs = torch.randn(MIN_SIDE + 1, layer.in_features, requires_grad=True)
    leaves = [inputs, *(p for p in layer.parameters() if p.requires_grad)]
    with OneDnnLinear():
        fast = layer(inputs)
    plain = layer(inputs)
    assert type(fast.grad_fn) is not type(plain.grad_fn)
    torch.testing.assert_close(fast, plain)
    # The second gradient is one value repeated with a stride of 0, as that of a sum is.
    for grad in (torch.randn_like(plain), torch.ones(()).expand_as(plain)):
        gradients = [torch.autograd.grad(output, leaves, grad, retain_graph=True) for output in (fast, plain)]
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-5)
