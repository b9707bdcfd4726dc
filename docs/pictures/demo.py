"""Draws the README's picture from the demo's own page: `python docs/pictures/demo.py`."""

import base64
import io
import re
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw

import labapp

SIDE, GAP, CAPTION = 256, 8, 26

with tempfile.TemporaryDirectory() as folder:
    result = labapp.demo(folder)
    encoded = re.findall(r'base64,([^"]+)', result.report.read_text(encoding="utf-8"))
scene, uncalibrated, _, calibrated, _, snapshot, *_ = (Image.open(io.BytesIO(base64.b64decode(png))) for png in encoded)
panels = {
    "A simulated scene": scene,
    "Its one snapshot": snapshot,
    f"Calibrated: {result.psnr_db:.0f} dB": calibrated,
    f"Textbook model: {result.uncalibrated_psnr_db:.0f} dB": uncalibrated,
}
strip = Image.new("RGB", (len(panels) * (SIDE + GAP) - GAP, SIDE + CAPTION), "white")
for place, (caption, panel) in enumerate(panels.items()):
    strip.paste(panel.resize((SIDE, SIDE), Image.Resampling.BOX), (place * (SIDE + GAP), 0))
    ImageDraw.Draw(strip).text((place * (SIDE + GAP), SIDE + 4), caption, "black", font_size=16)
strip.save(Path(__file__).with_suffix(".png"), optimize=True)
