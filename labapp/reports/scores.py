"""Scores in words. It imports nothing, so that the window can use it too."""

_SPOKEN = {
    "psnr_db": ("PSNR", "{:.2f} dB"),
    "ssim": ("SSIM", "{:.3f}"),
    "sam_rad": ("Spectral angle", "{:.3f} rad"),
    "accuracy": ("Accuracy", "{:.1%}"),
    "mean_accuracy": ("Mean accuracy", "{:.1%}"),
    "mean_iou": ("Mean IoU", "{:.1%}"),
    "hidden_error": ("Error on hidden pixels", "{:.2%}"),
    "shots": ("Shots", "{:.0f}"),
    "slots": ("Time slots", "{:.0f}"),
    "transmittance": ("Transmittance", "{:.3f}"),
}


def spoken_scores(scores: dict[str, float]) -> dict[str, str]:
    labels = {name: _SPOKEN.get(name, (name.replace("_", " ").capitalize(), "{:.3f}")) for name in scores}
    return {label: form.format(scores[name]) for name, (label, form) in labels.items()}
