"""Fine-tune a language model on a text file, and write the best average of the run to best/.

python examples/average_while_training.py distilbert/distilgpt2 train.txt valid.txt
"""

import sys
from pathlib import Path

import transformers

from sewa.methods import compare
from sewa.methods.callbacks.transformers import AverageCallback
from sewa.methods.objectives import text_objective

name, train_file, valid_file = sys.argv[1:]
tokenizer, length = transformers.AutoTokenizer.from_pretrained(name), 64


def blocks(file):
    tokens = tokenizer(Path(file).read_text("utf-8"), return_tensors="pt")["input_ids"][0]
    return [{"input_ids": ids, "labels": ids} for ids in tokens.unfold(0, length, length)]


trainer = transformers.Trainer(
    transformers.AutoModelForCausalLM.from_pretrained(name),
    transformers.TrainingArguments("run", lr_scheduler_type="constant", eval_strategy="epoch"),
    data_collator=transformers.default_data_collator,
    train_dataset=blocks(train_file),
    eval_dataset=blocks(valid_file),
    processing_class=tokenizer,
    callbacks=[AverageCallback("means")],
)
trainer.train()

objective = text_objective("means", valid_file, length=length)
print(compare("means", output="best", **objective).summary)
