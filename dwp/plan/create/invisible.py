"""Characters that an agent would read, but the person who approves a plan could not see."""

import unicodedata

_JOINERS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"  # Persian and emoji need them.


def is_invisible(character: str) -> bool:
    is_a_tag_or_selector = "\U000e0000" <= character <= "\U000e0fff"
    is_a_control = unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp")
    return is_a_tag_or_selector or (is_a_control and character not in f"\t\n{_JOINERS}")


def spelled_out(text: str) -> str:
    return text.translate({ord(each): ascii(each)[1:-1] for each in set(text) if is_invisible(each)})
