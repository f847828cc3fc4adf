"""The package inside `transformers` models with random weights."""

import copy

import pytest
import torch
import transformers
from torch.testing import assert_close

pytestmark = pytest.mark.xdist_group("export")
SIZES = {"vocab_size": 64, "hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2, "head_dim": 64}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 1}
ATTENTION, NORM = "flash_attention_tma", "rms_norm_rows"


def random_model(config):
    model = transformers.AutoModelForCausalLM.from_config(config).to(torch.bfloat16).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():  # as they start, a wrong norm or mask would hardly show
            weight.normal_(*((1, 0.3) if "norm" in name else (0, 0.1)))
    return model


def assert_same(ours, theirs):
    assert (ours.float() - theirs.float()).norm() < 0.03 * theirs.float().norm()


@pytest.fixture
def llamas(fastops, launches):
    before = random_model(transformers.LlamaConfig(**SIZES, **HEADS))
    after = copy.deepcopy(before)
    assert (fastops.register_attention(after), fastops.replace_norms(after)) == ("fastops_sdpa", 5)
    return before, after


@torch.no_grad()
def test_a_llama_gives_the_same_logits_by_our_kernels(llamas, launches):
    (before, after), tokens = llamas, torch.randint(64, (2, 9))
    assert_same(after(tokens).logits, before(tokens).logits)
    assert launches == {ATTENTION: 2, NORM: 5}
    assert after.state_dict().keys() == before.state_dict().keys()


@torch.no_grad()
@pytest.mark.parametrize(
    ("padded", "is_ours"), [([0] * 4 + [1] * 5, True), ([1] * 6 + [0] * 3, True), ([1] * 4 + [0] + [1] * 4, False)]
)
def test_a_padded_batch_goes_to_the_packed_kernel_unless_it_has_a_hole(llamas, launches, padded, is_ours):
    (before, after), tokens = llamas, torch.randint(64, (2, 9))
    mask = torch.tensor([padded, [1] * 9])
    assert_same((ours := after(tokens, mask).logits)[mask.bool()], before(tokens, mask).logits[mask.bool()])
    assert ours.isfinite().all()
    assert launches == {NORM: 5} | ({"list_tiles": 2, "packed_attention": 2} if is_ours else {})


@torch.no_grad()
def test_decoding_takes_the_models_own_attention(llamas, launches):
    (before, after), tokens = llamas, torch.randint(64, (2, 9))
    options = {"max_new_tokens": 2, "do_sample": False, "return_dict_in_generate": True, "output_logits": True}
    ours, theirs = (model.generate(tokens[:1], **options).logits for model in (after, before))
    assert_same(torch.cat(ours), torch.cat(theirs))
    assert launches == {NORM: 10, ATTENTION: 2}  # the prompt alone


def test_training_takes_the_models_own_path(llamas, launches):
    tokens = torch.randint(64, (2, 9))
    for model in llamas:
        model.train()(tokens, labels=tokens).loss.backward()
    assert_close(*([weight.grad for weight in model.parameters()] for model in llamas))
    assert not launches


@torch.no_grad()
def test_a_patched_llama_compiles_whole(llamas, launches):
    (before, after), tokens = llamas, torch.randint(64, (2, 9))
    compiled = torch.compile(copy.deepcopy(after), backend="aot_eager", fullgraph=True)
    assert_same(compiled(tokens, use_cache=False).logits, before(tokens).logits)
    assert launches[NORM] == 5


@torch.no_grad()
def test_a_norm_or_a_scale_of_another_kind_is_left_alone(fastops, launches):
    before = random_model(transformers.Gemma3TextConfig(**SIZES, **HEADS, query_pre_attn_scalar=16))
    after, tokens = copy.deepcopy(before), torch.randint(64, (1, 9))
    fastops.register_attention(after)
    assert fastops.replace_norms(after) == 0
    assert_close(after(tokens).logits, before(tokens).logits)
    assert not launches
