"""The speed of the textbook operator with its gradients, and of the Hadamard inverse."""

import time
import timeit

import torch
from scipy.linalg import hadamard

from benchmarks.baselines import plain_shift_and_sum
from calibration.decoders import hadamard_inverse
from calibration.sensing import Hadamard, TextbookCassi


def best_ms(function, repeats):
    return 1000 * min(timeit.repeat(function, number=1, repeat=repeats, timer=time.process_time))


def textbook(rows, columns, bands, step, learn_cube):
    cube = torch.rand(bands, rows, columns, requires_grad=learn_cube)
    aperture = torch.rand(1, rows, columns, requires_grad=True)
    pull = torch.rand(1, rows, columns + (bands - 1) * step)
    learned = [aperture, cube] if learn_cube else [aperture]

    def ours():
        return torch.autograd.grad(TextbookCassi(aperture, bands, step)(cube), learned, pull)

    def plain():
        return torch.autograd.grad(plain_shift_and_sum(cube, aperture, step), learned, pull[0])

    torch.testing.assert_close(ours(), plain(), rtol=1e-4, atol=1e-4)
    our_ms, plain_ms = best_ms(ours, 30), best_ms(plain, 30)
    print(
        f"textbook {rows}x{columns}x{bands}, forward and gradient to aperture{' and cube' if learn_cube else ''}: "
        f"{our_ms:.2f} ms against {plain_ms:.2f}, {plain_ms / our_ms:.1f}x{'' if learn_cube else ' (target 4x)'}"
    )


def inverse(side=128, channels=2048):
    order = torch.randperm(side * side)
    operator = Hadamard((side, side), order.numpy(), channels)
    measurement = torch.rand(side * side, channels)
    by_channel, back = measurement.T.contiguous(), order.argsort()
    matrix = torch.from_numpy(hadamard(side)).float() / side

    def separable():
        """Reorder, then one matrix product on each side, as spyrit does, given the layout that it prefers."""
        return matrix @ by_channel.index_select(1, back).view(channels, side, side) @ matrix

    torch.testing.assert_close(hadamard_inverse(operator, measurement), separable())
    our_ms, their_ms = best_ms(lambda: hadamard_inverse(operator, measurement), 5), best_ms(separable, 5)
    print(
        f"Hadamard inverse {side}x{side}x{channels}: {our_ms:.0f} ms against {their_ms:.0f} for separable matrix "
        f"products, {their_ms / our_ms:.1f}x (target 3x)"
    )


def main():
    torch.set_num_threads(1)
    print("One thread, CPU time")
    for size in (256, 256, 28, 2), (482, 512, 31, 1):
        for learn_cube in False, True:
            textbook(*size, learn_cube)
    inverse()


if __name__ == "__main__":
    main()
