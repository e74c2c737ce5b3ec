"""Federated LoRA on a pretrained encoder. docs/how-to/fine-tune.md explains it."""

from typing import ClassVar

import fedreg
from fedreg.data import TextTask, Tokenizer

ENCODER = "google/bert_uncased_L-2_H-128_A-2"


@fedreg.register("lora", backend="torch")
def lora(classes):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForSequenceClassification

    encoder = AutoModelForSequenceClassification.from_pretrained(ENCODER, num_labels=classes)
    adapters = LoraConfig(
        task_type="SEQ_CLS", r=8, lora_alpha=16, target_modules=["query", "value"]
    )
    return get_peft_model(encoder, adapters)


@fedreg.register("intents")
class Intents(TextTask):
    """Sentences to classify, as the encoder's own tokens."""

    defaults: ClassVar = {
        "model": "lora",
        "rounds": 40,
        "clients_per_round": 5,
        "batch_size": 32,
        "steps": 10,
        "client_optimizer": "adam",
        "client_lr": 0.003,
    }
    label_column = "category"
    partition = "iid"
    clients = 20

    def own_tokenizer(self):
        from transformers import AutoTokenizer

        pretrained = AutoTokenizer.from_pretrained(ENCODER)
        return Tokenizer(
            lambda texts: pretrained(texts)["input_ids"], len(pretrained), pretrained.pad_token_id
        )
