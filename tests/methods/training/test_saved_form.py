"""What is recorded of a library's model loads in that library."""

import shutil
from pathlib import Path

import pytest
import torch

from sewa.methods import Recorder, RunningAverage, average

pytestmark = pytest.mark.filterwarnings("ignore")
TOKENS = torch.tensor([[1, 2, 3]])


@pytest.fixture
def gpt2():
    import transformers

    config = transformers.GPT2Config(vocab_size=8, n_positions=8, n_embd=8, n_layer=1, n_head=1)
    transformers.GPT2LMHeadModel(config).save_pretrained("base")
    return transformers.AutoModelForCausalLM.from_pretrained("base")


@pytest.fixture
def lora():
    import peft

    return peft.LoraConfig(task_type="CAUSAL_LM", r=1, fan_in_fan_out=True)


@pytest.fixture
def sentence_model():
    import tokenizers
    import transformers

    library = pytest.importorskip("sentence_transformers")
    modules = library.sentence_transformer.modules
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=8, intermediate_size=8, **sizes)
    transformers.BertModel(config).save_pretrained("bert")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1}, "a"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="a")
    tokenizer.save_pretrained("bert")
    parts = [modules.Transformer("bert"), modules.Pooling(8), modules.Dense(8, 4)]
    return library.SentenceTransformer(modules=parts, device="cpu")


@pytest.fixture(params=[Recorder, RunningAverage])
def averaged(request):
    """Records three random steps, leaves their mean in the model, and writes ours to `mean`."""

    def train(model):
        moving = [p for n, p in model.named_parameters() if p.requires_grad and "lora_A" not in n]
        writer, history = request.param("recorded", every=1), []
        for step in (1, 2, 3):
            history.append([p.data.add_(0.1 * torch.randn_like(p)).clone() for p in moving])
            (writer.record if request.param is Recorder else writer.update)(model, step)
        if request.param is RunningAverage:
            writer.save(model)
        average("recorded", "all", output="mean")
        for parameter, values in zip(moving, zip(*history, strict=True), strict=True):
            parameter.data.copy_(torch.stack(values).mean(0))
        return model.eval()

    return train


def assert_same_logits(model, loaded):
    torch.testing.assert_close(loaded(TOKENS).logits, model(TOKENS).logits)


def test_a_transformers_model(gpt2, averaged):
    assert_same_logits(averaged(gpt2), type(gpt2).from_pretrained("mean"))


def test_a_peft_model(gpt2, lora, averaged):
    import peft

    model = averaged(peft.get_peft_model(gpt2, lora))
    assert_same_logits(model, peft.AutoPeftModelForCausalLM.from_pretrained("mean"))


def test_prompt_tuning(gpt2, averaged):
    import peft

    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    model = averaged(peft.get_peft_model(gpt2, config))
    assert_same_logits(model, peft.AutoPeftModelForCausalLM.from_pretrained("mean"))


def test_an_adapter_that_was_added_to_a_transformers_model(gpt2, lora, averaged):
    import transformers

    gpt2.add_adapter(lora)
    assert_same_logits(averaged(gpt2), transformers.AutoModelForCausalLM.from_pretrained("mean"))


def test_an_added_adapter_is_recorded_as_save_pretrained_writes_it(gpt2, lora):
    from safetensors.torch import load_file

    gpt2.add_adapter(lora)
    gpt2.save_pretrained("saved")
    Recorder("recorded").record(gpt2, 1)
    recorded = dict(torch.load("recorded/step-000000001.pt"))
    torch.testing.assert_close(recorded, load_file("saved/adapter_model.safetensors"))


@pytest.mark.parametrize("with_adapter", [False, True])
def test_a_sentence_transformer(sentence_model, averaged, with_adapter):
    import peft

    if with_adapter:
        sentence_model.add_adapter(peft.LoraConfig(r=1))
    expected = averaged(sentence_model).encode(["b"])
    loaded = type(sentence_model)("mean", device="cpu")
    torch.testing.assert_close(loaded.encode(["b"]), expected)


def test_a_full_fine_tune_after_a_lora_run_gets_its_own_model_files(gpt2, lora):
    import peft

    Recorder("recorded").record(peft.get_peft_model(type(gpt2).from_pretrained("base"), lora), 1)
    Recorder("recorded").record(gpt2, 2)
    average("recorded", "all", output="mean")
    assert_same_logits(gpt2, type(gpt2).from_pretrained("mean"))
    assert Path("recorded/superseded/1/model-files/adapter_config.json").exists()


def test_the_last_releases_pool_with_its_model_files_carries_on():
    import transformers

    shutil.copytree(Path(__file__).parents[2] / "releases/b00d27b/stored/recorded", "recorded")
    average("recorded", "latest", K=1, output="last")
    recorder = Recorder("recorded")
    recorder.record(transformers.AutoModelForCausalLM.from_pretrained("last"), 4)
    assert recorder.steps == [1, 2, 3, 4]


def test_a_pool_of_a_peft_models_whole_state_dicts_goes_on_with_them(gpt2, lora):
    import peft

    model, recorder = peft.get_peft_model(gpt2, lora), Recorder("recorded")
    torch.save(model.state_dict(), "recorded/step-000000001.pt")
    recorder.record(model, 2)
    assert [list(torch.load(path)) for path in recorder.paths] == 2 * [list(model.state_dict())]


def test_a_running_average_refuses_dora_at_the_first_step(gpt2, lora):
    import peft

    lora.use_dora = True
    with pytest.raises(ValueError, match="use_dora"):
        RunningAverage("means").update(peft.get_peft_model(gpt2, lora), 1)


def test_a_running_average_refuses_a_weight_that_trains_outside_the_adapter(gpt2, lora):
    import peft

    model = peft.get_peft_model(gpt2, lora)
    gpt2.transformer.ln_f.weight.requires_grad_()
    with pytest.raises(ValueError, match=r"ln_f\.weight trains, but isn't saved"):
        RunningAverage("means").update(model, 1)
