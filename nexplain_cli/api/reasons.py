"""What `--reasons` adds to a run of `contrib` or `feature-importance`."""

from dataclasses import replace
from numbers import Integral

from nexplain_cli.api.context.context import Context
from nexplain_cli.core.results.attributions import Metadata
from nexplain_cli.errors import InputError, option
from nexplain_cli.methods.explainer import Explainer


def with_reasons(context: Context, explainer: Explainer) -> Metadata:
    most, metadata, target = context.options["reasons"], explainer.metadata, explainer.target.name
    if isinstance(most, bool) or not isinstance(most, Integral) or int(most) < 1:
        raise InputError(f"{option('reasons')} takes a whole number above 0, not {most!r}.")
    if metadata.pooled:
        raise InputError(
            f"{metadata.method} scores no single row, so it has no {option('reasons')}. Choose another "
            f"{option('method')}."
        )
    # "Debt is too high" is no reason to accept, so wording for no one class serves only a target that is named.
    outputs, wording = explainer.model.outputs, metadata.schema.wording
    named = outputs[0] if target == "all" and len(outputs) == 1 else target
    own = {(named, name): text for (kind, name), text in wording.items() if kind is None}
    own = own if named in explainer.model.head.classes else {}
    schema = replace(metadata.schema, wording=own | {key: text for key, text in wording.items() if key[0]})
    return replace(metadata, schema=schema, settings={**metadata.settings, "reasons": int(most)})
