"""Scripts that put no spaces between words."""

import re

_THAI_TO_KHMER = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3"
_KANA = "\u3041-\u30fa\u30fc-\u30ff"
_HAN = "\u3005\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_HANGUL = "\uac00-\ud7a3"

UNSPACED = re.compile(f"[{_THAI_TO_KHMER}{_KANA}{_HAN}{_HANGUL}]+")
"""Korean has spaces, but joins its particles to the word before."""
