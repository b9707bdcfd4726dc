"""The page beside a fine-tuned decoder: before and after."""

from typing import TYPE_CHECKING

from labapp.reports.page import Section, curve_plots, picture, write_page
from labapp.reports.scores import spoken_scores

if TYPE_CHECKING:
    from labapp.workflows.finetune import Finetuning


def write_finetune_report(result: Finetuning) -> None:
    before, after = spoken_scores(result.before), spoken_scores(result.after)
    verdict = (
        f"The scores are on {result.kept_aside}, which it was not trained on."
        if result.is_better
        else f"Tuning did no better on {result.kept_aside}, so the file holds the decoder that it started from."
    )
    sections = [
        Section(
            "Before and after", " ".join([verdict, *result.notes]), [picture(*each) for each in result.pictures.items()]
        ),
        Section("Training", f"{result.steps} steps.", curve_plots(result.curves)),
    ]
    facts = {"Decoder": result.decoder.name, "Method": result.method}
    if result.ghost_share:
        facts["Ghost"] = f"A ghost of {result.ghost_share:.1%} of the light is taken out of each snapshot."
    headlines = {name: f"{before[name]} → {after[name]}" for name in before}
    write_page(
        result.report,
        True,
        title="Fine-tuning",
        simulated=result.simulated,
        headlines=headlines,
        sections=sections,
        facts=facts,
    )
