from typing import Any

import click

from nexplain_cli.choices import FEATURE_METHODS
from nexplain_cli.commands.common import options


@click.command("feature-importance", short_help="Which features drive this representation, output or error?")
@options.model
@options.rows
@click.option(
    "--method",
    type=options.choice(*FEATURE_METHODS),
    metavar="NAME",
    help=f"{FEATURE_METHODS[0]} (the default), {', '.join(FEATURE_METHODS[1:])}.",
)
@options.feature_target
@options.train()
@click.option("--interactions", is_flag=True, help="With shapley: also how each pair of features acts together.")
@options.attributions
def feature_importance(**given: Any) -> int:
    """Score the features against a baseline, with or without labels.

    \b
    Examples:
      nexplain feature-importance --weights encoder.yaml --input rows.csv --summary
      nexplain feature-importance --weights wine.yaml --input wine.csv --target predicted --baseline mean
      nexplain feature-importance --weights autoencoder.yaml --input rows.csv --target reconstruction-error
    """
    from nexplain_cli.api.feature_importance import start_feature_importance
    from nexplain_cli.commands.common.attributions import refuse_clashes, write_attributions
    from nexplain_cli.commands.common.job import Job

    job = Job(given)
    refuse_clashes(job)
    stores_baseline = given["summary"] and job.out.format == "json"
    return write_attributions(job, start_feature_importance(job.context, stores_baseline))
