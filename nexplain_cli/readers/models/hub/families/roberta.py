"""RoBERTa and XLM-RoBERTa, which differ only in their tokenizers."""

from dataclasses import replace

from nexplain_cli.readers.models.hub.config import Config
from nexplain_cli.readers.models.hub.families.bert import bert
from nexplain_cli.readers.models.hub.text import TextFamily

HEAD = ("classifier.dense", "tanh", "classifier.out_proj")


def roberta(config: Config) -> TextFamily:
    return replace(xlm_roberta(config), vocabulary=config.count("vocab_size", 50265))


def xlm_roberta(config: Config) -> TextFamily:
    pad_id = config.get("pad_token_id", 1)
    return replace(bert(config), prefix="roberta", head=HEAD, pad_id=pad_id)
