import pytest
import torch
import torch.nn.functional as F

from rs_blocks import resize_like


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize(("before", "after"), [((6, 4), (12, 8)), ((5, 7), (9, 30)), ((1, 9), (4, 2))])
def test_the_gradient_is_that_of_float64_interpolation(before, after, dtype, bound):
    x = torch.randn(2, *before, 3).to(dtype).movedim(-1, 1).requires_grad_()
    grad = torch.randn(2, 3, *after).to(dtype)
    (found,) = torch.autograd.grad(resized := resize_like(x, grad), x, grad)
    (exact,) = torch.autograd.grad(F.interpolate(wide := x.double(), after, mode="bilinear"), wide, grad.double())
    assert "Resize" in resized.grad_fn.name()
    assert (found - exact).norm() < bound * exact.norm()
