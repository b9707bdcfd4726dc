"""The files that fine-tuning writes."""

from dataclasses import dataclass
from pathlib import Path

from labapp.errors import LabappError
from labapp.formats.output import check_output, check_suffix
from labapp.formats.weights import SUFFIX


@dataclass(frozen=True)
class Outputs:
    decoder: Path

    @property
    def report(self) -> Path:
        return self.decoder.with_suffix(".html")

    @property
    def checkpoint(self) -> Path:
        return self.decoder.with_suffix(f".checkpoint{SUFFIX}")

    def check_writable(self, resume: bool, overwrite: bool) -> None:
        check_suffix(self.decoder, [SUFFIX], "a decoder")
        if resume and overwrite:
            raise LabappError("Fine-tuning cannot be both resumed and overwritten. Choose --resume or --overwrite.")
        is_unfinished = self.checkpoint.exists()
        if is_unfinished and not (resume or overwrite):
            raise LabappError(
                f"{self.decoder} was left unfinished. Go on with --resume, or start again with --overwrite."
            )
        for each in (self.decoder, self.report, self.checkpoint):
            check_output(each, overwrite or is_unfinished)
