"""Sharing out independent pieces of work among the processes that `torchrun` started, if it started any."""

import os
import secrets
from collections.abc import Callable

from labapp.workflows.training import processes


def shared_out[Result](
    work: Callable[[str], Result], names: list[str], report: Callable[[int, int], None]
) -> list[Result]:
    """Every process gets all results, in the order of the first process's `names`."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        results = []
        report(0, len(names))
        for name in names:
            results.append(work(name))
            report(len(results), len(names))
        return results

    from torch import distributed
    from torch.distributed.rendezvous import rendezvous

    with processes():
        agreed = [(secrets.token_hex(8), names)]
        distributed.broadcast_object_list(agreed)
        token, names = agreed[0]
        counters, _, _ = next(rendezvous("env://"))
        report(0, len(names))
        own = {}
        # Each takes the next piece when it is free, so that neither large pieces nor slow machines hold up the rest.
        while (index := counters.add(f"{token}/taken", 1) - 1) < len(names):
            own[index] = work(names[index])
            report(counters.add(f"{token}/done", 1), len(names))
        shares: list[dict[int, Result]] = [{}] * distributed.get_world_size()
        distributed.all_gather_object(shares, own)
    merged = {index: result for share in shares for index, result in share.items()}
    return [merged[index] for index in range(len(names))]
