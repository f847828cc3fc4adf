"""Dtypes by name, without importing torch."""

from autoforge.errors import suggest

ITEM_BYTES = {
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
    "float8_e4m3fn": 1,
    "float8_e5m2": 1,
    "int8": 1,
    "uint8": 1,
    "int16": 2,
    "int32": 4,
    "int64": 8,
    "bool": 1,
}
_ALIASES = {
    "float16": ["fp16", "f16", "half"],
    "bfloat16": ["bf16"],
    "float32": ["fp32", "f32", "float", "single"],
    "float64": ["fp64", "f64", "double"],
    "float8_e4m3fn": ["fp8", "e4m3", "fp8_e4m3", "float8_e4m3"],
    "float8_e5m2": ["e5m2", "fp8_e5m2"],
    "int8": ["i8"],
    "uint8": ["u8"],
    "int16": ["i16", "short"],
    "int32": ["i32", "int"],
    "int64": ["i64", "long"],
}
_BY_SPELLING = {name: name for name in ITEM_BYTES} | {
    alias: name for name, aliases in _ALIASES.items() for alias in aliases
}


def dtype_name(spelling: object) -> str:
    """Torch's name for a dtype, however it was typed."""
    word = str(spelling).strip().lower().removeprefix("torch.").removeprefix("tl.")
    if word not in _BY_SPELLING:
        raise ValueError(f"unknown dtype '{spelling}'. {suggest(word, _BY_SPELLING)}")
    return _BY_SPELLING[word]


def is_float(dtype: str) -> bool:
    return "float" in dtype
