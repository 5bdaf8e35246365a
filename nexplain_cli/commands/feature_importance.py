from nexplain_cli.commands.common.flags import command
from nexplain_cli.options.commands import FeatureImportanceOptions


@command(FeatureImportanceOptions, "Which features drive this representation, output or error?")
def feature_importance(options: FeatureImportanceOptions) -> int:
    """Score the features against a baseline, with or without labels.

    \b
    Examples:
      nexplain feature-importance --weights encoder.yaml --input rows.csv --summary
      nexplain feature-importance --weights wine.yaml --input wine.csv --target predicted --baseline mean
      nexplain feature-importance --weights autoencoder.yaml --input rows.csv --target reconstruction-error
    """
    from nexplain_cli.api.attributions import start_feature_importance
    from nexplain_cli.commands.common.attributions import refuse_clashes, write_attributions
    from nexplain_cli.commands.common.output import checked_format

    refuse_clashes(options, form := checked_format(options))
    with start_feature_importance(options, stores_baseline=options.summary and form == "json") as explaining:
        return write_attributions(explaining, options, form)
