"""The options that only a language model takes."""

from dataclasses import replace

from nexplain_cli.core.head import LANGUAGE_MODEL
from nexplain_cli.core.model import Model
from nexplain_cli.errors import InputError, located, option
from nexplain_cli.options.shared import RunOptions

ANSWERS = ("answer", "answer_column", "generate")


def with_prompt_options(model: Model, options: RunOptions) -> Model:
    """Returns the model for these answers. It has its columns of text already, and a second one is the context."""
    given = {name: value for name, value in options.given().items() if name in (*ANSWERS, "chat")}
    if model.task != LANGUAGE_MODEL:
        for name in given:
            written = option(name, options.chat if name == "chat" else None)
            raise InputError(f"{written} needs a language model, and this is not one. Leave it out.", name)
        return model
    if options.similar_to is not None:
        raise InputError(f"{option('similar_to')} is not for a language model. Leave it out.", "similar_to")
    if options.answer_column is not None and (options.text or options.context is not None):
        raise InputError(f"{option('answer_column')} is for a table. Give {option('answer')} instead.", "answer_column")
    if len(both := [name for name in ANSWERS if name in given]) > 1:
        raise InputError(f"{option(both[0])} and {option(both[1])} both give the answer. Leave one out.", both[1])
    if options.chat and not model.medium.description()["text"]["chat"]:
        raise InputError(f"the model has no chat template. Leave out {option('chat', True)}.", "chat")
    model = model.with_medium(template=None) if options.chat is False else model
    model = model.with_parts("sentence") if len(model.features) > 1 else model
    if options.answer_column is not None:
        with located(option("answer_column"), "answer_column"):
            schema = replace(model.schema, columns=(*model.features, options.answer_column))
        model = model.with_medium(schema=schema, has_answers=True)
    model = model.with_medium(given=options.answer, generate=options.generate)
    return replace(model, settings={**model.settings, **given})
