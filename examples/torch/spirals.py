"""Train a small network in PyTorch/XLA to tell three interleaved spirals apart."""

import math

import torch
import torch_xla
from torch import nn

ARMS, POINTS, STEPS = 3, 384, 200


def spirals() -> tuple[torch.Tensor, torch.Tensor]:
    labels = torch.arange(POINTS) % ARMS
    radius = 0.1 + torch.rand(POINTS)
    angle = 2 * math.pi * labels / ARMS + 4 * radius + 0.15 * torch.randn(POINTS)
    return torch.stack([radius * angle.cos(), radius * angle.sin()], 1), labels


def main() -> None:
    torch.manual_seed(0)
    device = torch_xla.device()
    print(f"{device} is a {torch_xla.runtime.device_type()}")
    points, labels, held_out_points, held_out_labels = (x.to(device) for x in (*spirals(), *spirals()))
    layers = nn.Linear(2, 64), nn.LayerNorm(64), nn.GELU(), nn.Dropout(0.1), nn.Linear(64, 64), nn.ReLU()
    model = nn.Sequential(*layers, nn.Linear(64, ARMS)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(points), labels)
        loss.backward()
        optimizer.step()
        torch_xla.sync()
        if step % 50 == 0:
            print(f"step {step:3}  loss {loss.item():.3f}")
    accuracy = (model.eval()(held_out_points).argmax(1) == held_out_labels).float().mean()
    print(f"accuracy on held-out points: {accuracy.item():.3f}")


if __name__ == "__main__":
    main()
