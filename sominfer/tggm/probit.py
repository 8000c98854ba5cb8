"""The multinomial probit link: y ~ N(f, I) is latent, and the class is its largest entry."""

import numpy as np
import torch
from torch import Tensor

from sominfer.models.bin.factors import truncated

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(10)


def log_probability(f: Tensor, chosen: Tensor) -> Tensor:
    """ln Pr(class | f) = ln E_u prod_k Phi(u + f_class - f_k), over the other classes k.

    f and the one-hot `chosen` are (G, C, B); the result is (G, B).
    """
    lead = (f * chosen).sum(1, keepdim=True) - f
    others = 1 - chosen
    centre, width = _peak(lead.detach(), others)
    nodes = f.new_tensor(_NODES).view(-1, 1, 1, 1)
    log_weights = f.new_tensor(np.log(_WEIGHTS / _WEIGHTS.sum())).view(-1, 1, 1, 1)
    u = centre + width * nodes
    log_weights = log_weights + (nodes.square() - u.square()) / 2 + width.log()
    wins = (truncated.log_normaliser(u + lead, 1.0) * others).sum(2, keepdim=True)
    return (log_weights + wins).logsumexp(0).squeeze(1)


def expected_scores(f: Tensor, chosen: Tensor) -> Tensor:
    """E[y | f, class], (G, C, B)."""
    with torch.enable_grad():
        free = f.detach().requires_grad_()
        return f + torch.autograd.grad(log_probability(free, chosen).sum(), free)[0]


def log_probabilities(f: Tensor) -> Tensor:
    """ln Pr(class | f) of every class, (G, C, B)."""
    one_hots = torch.eye(f.shape[1], dtype=f.dtype, device=f.device).unsqueeze(-1)
    return torch.stack([log_probability(f, c.expand_as(f)) for c in one_hots], 1).log_softmax(1)


def _peak(lead: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """The integrand's mode and width by Newton's method: fixed nodes miss an unlikely class."""
    u = torch.zeros_like(lead[:, :1])
    for _ in range(3):
        t = u + lead
        mean, var = truncated.moments(t, 1.0)
        curvature = 1 + ((1 - var) * others).sum(1, keepdim=True)
        u = u + (((mean - t) * others).sum(1, keepdim=True) - u) / curvature
    return u, curvature.rsqrt()
