"""The time and peak memory of every feature, through Python, the command line and the window, beside our peers.

    python -m benchmarks.speed [--features NAME...] [--sizes NAME...] [--interfaces NAME...] [--folder DIR]

All of it is simulated, on one thread of one core, and needs Linux. docs/speed.md has the method and the table.
`--folder` keeps the inputs (5 GB) and each finished cell, so the same command goes on after an interruption.

Peers that are absent are skipped. Install them beside the project's environment, and not into it:

    python -m pip install --target peers --no-deps spyrit==3.1.1 ptwt PyWavelets deepinv==0.5.0 torchmetrics \\
        torchvision==0.28.0 lightning-utilities einops tqdm requests urllib3 idna certifi
    PYTHONPATH=peers python -m benchmarks.speed
"""
