from typing import Any

import click

from nexplain_cli.commands import options

METHODS = (
    "integrated-gradients", "deeplift", "shapley", "gradient-shap", "occlusion", "saliency", "input-x-gradient",
    "permutation",
)  # fmt: skip


@click.command("feature-importance", short_help="Which features drive this representation, output or error?")
@options.model
@options.rows
@click.option(
    "--method",
    type=options.choice(*METHODS),
    default=METHODS[0],
    metavar="NAME",
    help=f"{METHODS[0]} (the default), {', '.join(METHODS[1:])}.",
)
@options.feature_target
@options.attributions
def feature_importance(**given: Any) -> int:
    """Score the features against a baseline, with or without labels.

    \b
    Examples:
      nexplain feature-importance --weights encoder.yaml --input rows.csv --summary
      nexplain feature-importance --weights wine.yaml --input wine.csv --target predicted --baseline mean
      nexplain feature-importance --weights autoencoder.yaml --input rows.csv --target reconstruction-error
    """
    from nexplain_cli.commands.attributions import explain_and_write
    from nexplain_cli.commands.explainers import Input, feature_explainer_for
    from nexplain_cli.commands.job import Job

    job = Job(given)
    source = Input(job)
    explainer = feature_explainer_for(job, source, given)
    return explain_and_write(job, explainer, source.blocks(), source.expected_rows())
